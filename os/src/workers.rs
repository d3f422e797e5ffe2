//! The memory of this process's workers: those of a data loader, and any other fork of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::counters::Resident;
use crate::procfs;

/// What a worker of torch's calls itself, from 2.4 on.
pub const LOADER_NAME: &str = "pt_data_worker";

/// Not every kernel lists a process's children, so each process of the host is looked at, once.
#[derive(Default)]
pub struct Workers {
    strangers: BTreeSet<u32>,
    /// Children and their own, such as a fork server's.
    descendants: BTreeMap<u32, Descendant>,
}

struct Descendant {
    /// What a fork had when it was first seen, which it shares with this process.
    inherited: Option<u64>,
}

impl Workers {
    /// What they have in RAM beyond what they inherited. `own` is what this process has.
    pub fn bytes(&mut self, own: u64) -> u64 {
        let (this, pids) = (std::process::id(), BTreeSet::from_iter(procfs::pids()));
        self.strangers.retain(|it| pids.contains(it));
        self.descendants.retain(|it, _| pids.contains(it));
        let resident = |pid| Resident::of(pid).ok()?.bytes();
        for pid in pids {
            if self.strangers.contains(&pid) || self.descendants.contains_key(&pid) {
                continue;
            }
            if procfs::parent(pid)
                .is_some_and(|it| it == this || self.descendants.contains_key(&it))
            {
                let is_fork = procfs::arguments(pid) == procfs::arguments(this);
                let inherited = resident(pid).filter(|_| is_fork).map(|it| it.min(own));
                self.descendants.insert(pid, Descendant { inherited });
            } else {
                self.strangers.insert(pid);
            }
        }
        let workers = self.descendants.iter().filter_map(|(&pid, Descendant { inherited })| {
            let inherited =
                inherited.or_else(|| (procfs::name(pid) == LOADER_NAME).then_some(0))?;
            Some(resident(pid)?.saturating_sub(inherited))
        });
        workers.sum()
    }
}
