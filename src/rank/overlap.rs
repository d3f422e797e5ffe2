//! Where a server's requests overlap, the end of each is a step, but not each is a capture's.
//!
//! A capture passes over an end that would leave it a step with little or nothing in it.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};

use dyn_prof_os::host;

use crate::Capture;

/// In a row. A dump must come to its end even if no request runs what it looks for.
const MAX_EMPTY_STEPS: u32 = 32;
/// Only `--step-on` tells of requests. This time is before no other.
const UNKNOWN: u64 = u64::MAX;

thread_local! {
    /// When the request that this thread is ending had begun, and when it ended.
    static REQUEST_NS: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Notes that this thread's next step is the end of a request that began at `begun_ns`.
pub fn end_request(begun_ns: u64) {
    REQUEST_NS.set(Some((begun_ns, host::now_ns())));
}

/// Runs `end_step`, which has to wait for another thread. That one may be starting a capture.
pub fn waiting<T>(end_step: impl FnOnce() -> T) -> T {
    REQUEST_NS.set(REQUEST_NS.get().or_else(|| Some((host::now_ns(), UNKNOWN))));
    let result = end_step();
    REQUEST_NS.set(None);
    result
}

/// On which thread and when a capture began to record, and took its latest boundary.
#[derive(Default)]
pub struct Overlap {
    start: Option<(ThreadId, u64)>,
    boundary: Option<(ThreadId, u64)>,
    empty_steps: u32,
}

impl Overlap {
    pub fn note_start(&mut self) {
        (self.start, self.boundary) = (Some((thread::current().id(), host::now_ns())), None);
    }

    pub fn note_boundary(&mut self) {
        (self.boundary, self.empty_steps) = (Some((thread::current().id(), host::now_ns())), 0);
    }

    /// Whether the step of `capture` goes on past the one that this thread is ending.
    pub fn passes_over(&mut self, capture: &Capture) -> bool {
        let (begun, ended) = REQUEST_NS.take().unwrap_or((UNKNOWN, UNKNOWN));
        // Steps that were asked for by number must keep their numbers.
        if capture.spec().request.last_step().is_some() {
            return false;
        }
        let own = thread::current().id();
        let began_too_soon = self.start.is_some_and(|(thread, ns)| thread != own && begun < ns);
        let ended_together = self.boundary.is_some_and(|(_, ns)| ended < ns);
        let may_overlap = self.boundary.is_some_and(|(thread, ns)| thread != own || begun < ns);
        let is_empty = may_overlap && capture.state.is_step_empty.load(Relaxed);
        self.empty_steps += u32::from(is_empty);
        began_too_soon || ended_together || is_empty && self.empty_steps <= MAX_EMPTY_STEPS
    }
}
