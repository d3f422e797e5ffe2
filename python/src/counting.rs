//! What `dyn_prof._auto` needs to count steps for a script, and to stop when the script does.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dyn_prof::embed;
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

    fn add(&mut self, optimizer: usize) {
        self.0.add(optimizer);
    }

    fn begin(&mut self, optimizer: usize, is_nested: bool) -> bool {
        self.0.begin(optimizer, is_nested)
    }

    fn end(&mut self) -> bool {
        self.0.end()
    }
}
