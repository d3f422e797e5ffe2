//! The reference that is this process: threads of ours behind a bounded queue.

use std::collections::HashSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_analysis::crosscheck::{Call, Report};
use dyn_prof_monitor::host;
use parking_lot::{Condvar, Mutex};

use super::{Reference, Verdicts};
use crate::capture::Backlog;

const THREADS: usize = 2;
/// For how long one step may wait for room, and the end of a check for what is left.
const PATIENCE: Duration = Duration::from_secs(60);
const TOO_SLOW: &str = "the CPU could not keep up; set sample or allow";

/// Checks calls on this process's own CPU.
pub struct Workers {
    queue: Backlog<(u64, Arc<Call>)>,
    verdicts: Verdicts,
    /// The present step, and how long it has waited.
    waited: Mutex<(u64, Duration)>,
    /// The calls that have no verdict yet.
    open: Mutex<HashSet<u64>>,
    has_settled: Condvar,
}

impl Workers {
    /// Starts threads that `check` calls, of which at most `max_bytes` wait.
    pub fn start(
        max_bytes: usize,
        verdicts: Verdicts,
        check: impl Fn(&Call) -> Report + Send + Clone + 'static,
    ) -> io::Result<Arc<Self>> {
        let (waited, open, has_settled) = Default::default();
        let workers =
            Arc::new(Self { queue: Backlog::new(max_bytes), verdicts, waited, open, has_settled });
        for _ in 0..THREADS {
            let (theirs, check) = (workers.clone(), check.clone());
            let work = move || {
                while let Some((number, call)) = theirs.queue.pop() {
                    let report = catch_unwind(AssertUnwindSafe(|| check(&call)));
                    theirs.settle(number, report.map_err(|_| "dyn_prof panicked".to_owned()));
                }
            };
            host::spawn("dyn-prof-check", work).inspect_err(|_| workers.queue.close())?;
        }
        Ok(workers)
    }

    fn settle(&self, number: u64, report: Result<Report, String>) {
        self.verdicts.deliver(number, report);
        self.open.lock().remove(&number);
        self.has_settled.notify_all();
    }
}

impl Reference for Workers {
    fn submit(&self, number: u64, step: u64, call: Arc<Call>) {
        let (began, bytes) = (Instant::now(), call.bytes());
        let waited = Some(*self.waited.lock()).filter(|it| it.0 == step).unwrap_or_default().1;
        self.open.lock().insert(number);
        if self.queue.push((number, call), bytes, PATIENCE.saturating_sub(waited)).is_err() {
            self.settle(number, Err(TOO_SLOW.to_owned()));
        }
        *self.waited.lock() = (step, waited + began.elapsed());
    }

    fn close(&self) {
        self.queue.close();
        let mut open = self.open.lock();
        self.has_settled.wait_while_for(&mut open, |open| !open.is_empty(), PATIENCE);
        while self.queue.try_pop().is_some() {}
        for number in open.drain() {
            self.verdicts.deliver(number, Err(TOO_SLOW.to_owned()));
        }
    }
}
