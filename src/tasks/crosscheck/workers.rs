//! The reference that is this process: threads of ours behind a bounded queue.

use std::collections::HashSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_analysis::crosscheck::{Call, Report};
use dyn_prof_os::host;
use parking_lot::{Condvar, Mutex};

use super::{Reference, ReportSink};
use crate::capture::{Backlog, Claim, Quota};

const THREADS: usize = 2;
/// From this size on, a rerun may take long, and it cannot be interrupted.
const LARGE_CALL: usize = 1 << 20;
/// How long the job waits for threads that finish no call.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const TOO_SLOW: &str = "the CPU could not keep up; set sample or allow";

/// What is left of a check once the call has been rerun.
pub type Comparison = Box<dyn FnOnce() -> Report + Send>;

type Rerun = Arc<dyn Fn(Arc<Call>) -> Comparison + Send + Sync>;

/// Checks calls on this process's own CPU.
///
/// The job's thread reruns the small ones, since another would only take turns with it at the GIL.
/// It reruns custom operators too, whose kernels need not bear running on two threads at once.
pub struct Workers {
    rerun: Rerun,
    queue: Backlog<(u64, Comparison, Claim)>,
    quota: Quota,
    reports: Arc<ReportSink>,
    /// The calls that have no report yet.
    open: Mutex<HashSet<u64>>,
    has_reported: Condvar,
}

impl Workers {
    /// Starts the threads that compare, for which at most `max_bytes` wait.
    pub fn start(
        max_bytes: usize,
        reports: Arc<ReportSink>,
        rerun: impl Fn(Arc<Call>) -> Comparison + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let (rerun, quota) = (Arc::new(rerun), Quota::new(max_bytes, STALL_TIMEOUT));
        let (queue, open, has_reported) = Default::default();
        let workers = Arc::new(Self { rerun, queue, quota, reports, open, has_reported });
        for _ in 0..THREADS {
            let theirs = workers.clone();
            let work = move || {
                while let Some((number, compare, _claim)) = theirs.queue.pop() {
                    let report = catch_unwind(AssertUnwindSafe(compare));
                    theirs.report(number, report.map_err(|_| "dyn_prof panicked".to_owned()));
                }
            };
            host::spawn("dyn-prof-check", work).inspect_err(|_| workers.queue.close())?;
        }
        Ok(workers)
    }

    fn report(&self, number: u64, report: Result<Report, String>) {
        self.reports.deliver(number, report);
        self.open.lock().remove(&number);
        self.has_reported.notify_all();
    }
}

impl Reference for Workers {
    fn submit(&self, number: u64, _step: u64, call: Arc<Call>) {
        // The reference's outputs wait with it, and are wider.
        let bytes = call.bytes() * 3;
        self.open.lock().insert(number);
        if !self.queue.wait_for_room(&self.quota, bytes, || self.reports.max_wait()) {
            return self.report(number, Err(TOO_SLOW.to_owned()));
        }
        let comparison = if call.bytes() >= LARGE_CALL && call.signature.op.starts_with("aten.") {
            let rerun = self.rerun.clone();
            Box::new(move || rerun(call)())
        } else {
            (self.rerun)(call)
        };
        if !self.queue.push((number, comparison, self.quota.claim(bytes))) {
            self.report(number, Err(TOO_SLOW.to_owned()));
        }
    }

    fn close(&self, max_wait: Duration) {
        self.queue.close();
        let mut open = self.open.lock();
        self.has_reported.wait_while_for(&mut open, |open| !open.is_empty(), max_wait);
        while self.queue.try_pop().is_some() {}
        for number in open.drain() {
            self.reports.deliver(number, Err(TOO_SLOW.to_owned()));
        }
    }
}
