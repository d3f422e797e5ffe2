//! A server's requests that were under way as a capture began.
//!
//! The end of one is a step, but not one of the capture's, which has seen little or none of it.

use std::cell::Cell;
use std::thread::{self, ThreadId};

use dyn_prof_os::host;

thread_local! {
    /// A time by which this thread's request had begun.
    static BEGUN_BY_NS: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Notes that this thread begins a request.
pub fn begin_request() {
    BEGUN_BY_NS.set(Some(host::now_ns()));
}

/// Runs `end_step`, which has to wait for another thread. That one may be starting a capture.
pub fn waiting<T>(end_step: impl FnOnce() -> T) -> T {
    BEGUN_BY_NS.set(BEGUN_BY_NS.get().or_else(|| Some(host::now_ns())));
    let result = end_step();
    BEGUN_BY_NS.set(None);
    result
}

/// Where and when a capture began to record.
pub struct RecordingStart(ThreadId, u64);

impl RecordingStart {
    pub fn now() -> Self {
        Self(thread::current().id(), host::now_ns())
    }

    /// Whether the request that this thread is ending began too soon.
    pub fn missed_this_request(&self) -> bool {
        BEGUN_BY_NS.take().is_some_and(|ns| ns < self.1) && self.0 != thread::current().id()
    }
}
