//! Where all of this rank is: its threads, its loaders' workers and its collectives.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use dyn_prof_analysis::history::Group;
use dyn_prof_os::{counters, host};

use super::RankContext;

/// A thread that has kept the GIL for this long may keep it for good.
const GIL_TIMEOUT: Duration = Duration::from_millis(700);

/// Whether a thread of ours waits for the GIL for that. One is enough.
#[derive(Default)]
pub struct Asking(Arc<AtomicBool>);

impl RankContext {
    /// Its process groups, or none if the GIL cannot be had in time. To list what is pending keeps
    /// the GIL for up to 70 ms.
    pub fn groups(&self, with_pending: bool) -> Vec<Group> {
        let (is_asking, runtime) = (self.asking.0.clone(), self.runtime.clone());
        if self.placement().world_size.is_none_or(|it| it < 2) || is_asking.swap(true, AcqRel) {
            return Vec::new();
        }
        let (sender, answer) = mpsc::channel();
        let ask = move || {
            let groups = runtime.process_groups(with_pending);
            is_asking.store(false, Release);
            let _ = sender.send(groups);
        };
        if host::spawn("dyn-prof-groups", ask).is_err() {
            self.asking.0.store(false, Release);
        }
        answer.recv_timeout(GIL_TIMEOUT).ok().and_then(Result::ok).unwrap_or_default()
    }

    /// Those of its host that are stopped, as by SIGSTOP.
    pub fn stopped_ranks(&self) -> Vec<u32> {
        let records = self.segment().ranks().into_iter().map(|it| it.record);
        records.filter(|it| counters::is_stopped(it.pid)).map(|it| it.rank).collect()
    }
}
