//! The memory of this process's tensors in shared memory, as the batches of loader workers are.

use crate::counters::field;
use crate::procfs;

/// The list of mappings is long, so it is read again only after this much change.
const MIN_CHANGE: u64 = 2 << 20;

#[derive(Default)]
pub struct SharedTensors {
    /// All shared memory in RAM, and what torch had mapped, when the mappings were last read.
    known: (u64, u64),
}

impl SharedTensors {
    /// Other shared memory, such as a data set in `/dev/shm`, seems to grow as it is read.
    pub fn bytes(&mut self) -> u64 {
        let read = |file| procfs::read(std::process::id(), file);
        let in_ram = field(&read("status"), "RssShmem:").unwrap_or(0) << 10;
        if in_ram.abs_diff(self.known.0) >= MIN_CHANGE {
            self.known = (in_ram, mapped_by_torch(&read("maps")));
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
