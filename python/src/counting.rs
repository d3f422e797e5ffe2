//! What `dyn_prof._auto` needs to count steps for a script, and to stop when the script does.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dyn_prof::embed::{self, Process};
use pyo3::prelude::*;

use crate::interrupt;

static IS_INTERCEPTED: AtomicBool = AtomicBool::new(false);

/// Sets whether `step()` calls `dyn_prof._auto.take_over` instead.
#[pyfunction]
pub fn intercept_step(is_intercepted: bool) {
    IS_INTERCEPTED.store(is_intercepted, Relaxed);
}

#[inline]
pub fn is_intercepted() -> bool {
    IS_INTERCEPTED.load(Relaxed)
}

#[cold]
pub fn run_interceptor() -> PyResult<()> {
    intercept_step(false);
    let _ =
        interrupt::attached(|py| py.import("dyn_prof._auto")?.call_method0("take_over").map(drop));
    interrupt::after(())
}

/// Whether what was saved before the job began asks to see `step`.
#[pyfunction]
pub fn is_step_asked_for(py: Python<'_>, step: u64) -> bool {
    py.detach(|| embed::is_step_asked_for(step))
}

#[pyfunction]
pub fn end_request(begun_ns: u64) {
    embed::end_request(begun_ns);
}

#[pyfunction]
pub fn warn_of_step(py: Python<'_>, what: &str) {
    py.detach(|| Process::current().warn_of_step(what));
}

/// Whether this thread is one of dyn_prof's, and not the job's.
#[pyfunction]
pub fn is_own_thread() -> bool {
    dyn_prof_os::host::is_own_thread()
}
