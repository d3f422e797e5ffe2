//! What `dyn_prof._auto` needs to count steps for a script, and to stop when the script does.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dyn_prof::embed::{self, OptimizerCall};
use pyo3::prelude::*;

use crate::interrupt;

static IS_INTERCEPTED: AtomicBool = AtomicBool::new(false);
/// Locked only with the GIL held, so never across a fork.
static INTERCEPTOR: Mutex<Option<Py<PyAny>>> = Mutex::new(None);

/// Has the next `step()` call `interceptor` instead. `None` takes that back.
#[pyfunction]
pub fn intercept_step(interceptor: Option<Py<PyAny>>) {
    replace(interceptor);
}

fn replace(interceptor: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
    IS_INTERCEPTED.store(interceptor.is_some(), Relaxed);
    std::mem::replace(&mut *INTERCEPTOR.lock().ok()?, interceptor)
}

#[inline]
pub fn is_intercepted() -> bool {
    IS_INTERCEPTED.load(Relaxed)
}

#[cold]
pub fn run_interceptor() -> PyResult<()> {
    let _ = interrupt::attached(|py| replace(None).map(|it| it.call0(py)).transpose().map(drop));
    interrupt::after(())
}

/// Whether what was saved before the job began asks to see `step`.
#[pyfunction]
pub fn is_step_asked_for(py: Python<'_>, step: u64) -> bool {
    py.detach(|| embed::is_step_asked_for(step))
}

/// Notes that this thread begins the work of a step.
#[pyfunction]
pub fn begin_request() {
    embed::begin_request();
}

/// Whether this thread is one of dyn_prof's, and not the job's.
#[pyfunction]
pub fn is_own_thread() -> bool {
    dyn_prof_os::host::is_own_thread()
}

/// Decides which optimizer calls end a step.
#[pyclass(module = "dyn_prof._native")]
#[derive(Default)]
pub struct Updates(embed::Updates);

#[pymethods]
impl Updates {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, optimizer: usize, groups: u64) {
        self.0.add(optimizer, groups);
    }

    fn remove(&mut self, optimizer: usize) {
        self.0.remove(optimizer);
    }

    fn begin(&mut self, optimizer: usize, groups: u64, is_new_pass: bool) -> u64 {
        self.0.begin(OptimizerCall { optimizer, groups, is_new_pass })
    }

    fn begin_nested(&mut self, optimizer: usize, groups: u64) {
        self.0.begin_nested(OptimizerCall { optimizer, groups, is_new_pass: false });
    }

    /// The optimizer that the step waits for if that has gradients, once the others are done.
    fn in_doubt(&mut self) -> Option<usize> {
        self.0.in_doubt()
    }

    fn excuse(&mut self) {
        self.0.excuse();
    }

    fn set_aside(&mut self, optimizer: usize) {
        self.0.set_aside(optimizer);
    }

    fn end(&mut self) -> bool {
        self.0.end()
    }
}
