//! Lets a capture be driven between two boundaries, on the job's own thread.

use std::ffi::{c_int, c_void};

use dyn_prof::embed;
use pyo3::prelude::*;

use crate::interrupt;

/// See `embed::tend`. What interrupts it is kept for the next `step()`.
#[pyfunction]
pub fn tend(py: Python<'_>) {
    py.detach(embed::tend);
}

/// Has the main thread call [`tend`] between two of its next instructions.
#[pyfunction]
pub fn tend_on_main_thread() {
    extern "C" fn pending(_: *mut c_void) -> c_int {
        Python::attach(|py| {
            tend(py);
            interrupt::after(()).map_err(|error| error.restore(py)).map_or(-1, |()| 0)
        })
    }
    // SAFETY: the function takes no data, and `embed::tend` lets no panic out. If Python's queue is
    // full, the caller comes again.
    unsafe { pyo3::ffi::Py_AddPendingCall(Some(pending), std::ptr::null_mut()) };
}
