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
/// For how long reruns may hold one step, and the end of a check may wait for what is left.
const PATIENCE: Duration = Duration::from_secs(60);
const TOO_SLOW: &str = "the CPU could not keep up; set sample or allow";

/// What is left of a check once the call has been rerun.
pub type Comparison = Box<dyn FnOnce() -> Report + Send>;

/// Checks calls on this process's own CPU.
///
/// The job's thread reruns each, since another would only take turns with it at the GIL.
pub struct Workers {
    rerun: Box<dyn Fn(Arc<Call>) -> Comparison + Send + Sync>,
    queue: Backlog<(u64, Comparison)>,
    verdicts: Verdicts,
    /// The present step, and how long it has been held.
    held: Mutex<(u64, Duration)>,
    /// The calls that have no verdict yet.
    open: Mutex<HashSet<u64>>,
    has_settled: Condvar,
}

impl Workers {
    /// Starts the threads that compare, for which at most `max_bytes` wait.
    pub fn start(
        max_bytes: usize,
        verdicts: Verdicts,
        rerun: impl Fn(Arc<Call>) -> Comparison + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let (rerun, queue) = (Box::new(rerun), Backlog::new(max_bytes));
        let (held, open, has_settled) = Default::default();
        let workers = Arc::new(Self { rerun, queue, verdicts, held, open, has_settled });
        for _ in 0..THREADS {
            let theirs = workers.clone();
            let work = move || {
                while let Some((number, compare)) = theirs.queue.pop() {
                    let report = catch_unwind(AssertUnwindSafe(compare));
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
        // The reference's outputs wait with it, and are wider.
        let (began, bytes) = (Instant::now(), call.bytes() * 3);
        let held = Some(*self.held.lock()).filter(|it| it.0 == step).unwrap_or_default().1;
        let left = PATIENCE.saturating_sub(held);
        self.open.lock().insert(number);
        if left.is_zero() || self.queue.push((number, (self.rerun)(call)), bytes, left).is_err() {
            self.settle(number, Err(TOO_SLOW.to_owned()));
        }
        *self.held.lock() = (step, held + began.elapsed());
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
