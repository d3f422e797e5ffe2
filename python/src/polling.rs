//! Lets a capture be driven between two boundaries, on the job's own thread.

use std::ffi::{c_int, c_void};

use dyn_prof::embed::{self, Process};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::interrupt;

/// What interrupts it is kept for the next `step()`.
#[pyfunction]
pub fn poll_capture(py: Python<'_>) {
    py.detach(|| Process::current().poll_capture());
}

#[pyfunction]
pub fn begin_capture_again(py: Python<'_>) {
    py.detach(|| Process::current().begin_capture_again());
}

#[pyfunction]
pub fn watch_from_here(py: Python<'_>) {
    py.detach(embed::watchpoints::watch_from_here);
}

/// The same as [`poll_capture`], from where an interrupt can be raised.
#[pyfunction]
pub fn poll_capture_or_raise(py: Python<'_>) -> PyResult<()> {
    interrupt::released(py, || Process::current().poll_capture())
}

/// Has the main thread call `callback` between two of its next instructions.
#[pyfunction]
pub fn call_on_main_thread(callback: Py<PyAny>) {
    extern "C" fn call(callback: *mut c_void) -> c_int {
        // SAFETY: Python calls this once, with the GIL. It owns the reference, and a null result
        // leaves the exception set, as a failed pending call must.
        unsafe {
            let result = ffi::PyObject_CallNoArgs(callback.cast());
            ffi::Py_DecRef(callback.cast());
            ffi::Py_DecRef(result);
            if result.is_null() { -1 } else { 0 }
        }
    }
    // SAFETY: `call` takes over the reference, which is leaked if the queue is full.
    unsafe { ffi::Py_AddPendingCall(Some(call), callback.into_ptr().cast()) };
}

/// Calls [`call_on_main_thread`] as it is freed. A `__del__` would itself be the next instructions.
#[pyclass]
pub struct CallAfterFree(Option<Py<PyAny>>);

#[pymethods]
impl CallAfterFree {
    #[new]
    fn new(callback: Py<PyAny>) -> Self {
        Self(Some(callback))
    }
}

impl Drop for CallAfterFree {
    fn drop(&mut self) {
        if let Some(callback) = self.0.take() {
            call_on_main_thread(callback);
        }
    }
}
