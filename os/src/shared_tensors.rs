//! The memory of this process's tensors in shared memory, as the batches of loader workers are.

use crate::counters::field;
use crate::procfs;

/// The list of mappings is long, so it is read again only after this much change.
const MIN_CHANGE: u64 = 2 << 20;

#[derive(Default)]
pub struct SharedTensors {
    /// All that the process had mapped, and torch's part of it, when the mappings were last read.
    known: (u64, u64),
}

impl SharedTensors {
    /// By what is mapped, since the pages of a batch are in RAM before this process reads them.
    pub fn bytes(&mut self) -> u64 {
        let read = |file| procfs::read(std::process::id(), file);
        let mapped = field(&read("status"), "VmSize:").unwrap_or(0) << 10;
        if mapped.abs_diff(self.known.0) >= MIN_CHANGE {
            self.known = (mapped, mapped_by_torch(&read("maps")));
        }
        self.known.1
    }
}

fn mapped_by_torch(maps: &str) -> u64 {
    let sizes = maps.lines().filter(|it| it.contains(" /dev/shm/torch_")).filter_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        u64::from_str_radix(end, 16).ok()?.checked_sub(u64::from_str_radix(start, 16).ok()?)
    });
    sizes.sum()
}
