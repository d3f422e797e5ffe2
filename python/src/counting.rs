//! What `dyn_prof._auto` needs to count steps for a script, and to stop when the script does.

use dyn_prof::embed::{self, Process};
use pyo3::prelude::*;

use crate::detours::Detour;
use crate::interrupt;

/// Sets whether `step()` calls `dyn_prof._auto.take_over` instead.
#[pyfunction]
pub fn intercept_step(is_intercepted: bool) {
    if is_intercepted {
        Detour::Intercept.want();
    } else {
        Detour::Intercept.take();
    }
}

#[cold]
pub fn run_interceptor() -> PyResult<()> {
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
