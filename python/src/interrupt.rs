//! The two exceptions that belong to the job, carried past the Rust code that they interrupted.

use std::cell::Cell;

use dyn_prof::embed::Interrupted;
use pyo3::exceptions::{PyKeyboardInterrupt, PySystemExit};
use pyo3::prelude::*;

use crate::parking;

thread_local! {
    static PENDING: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs Python code for the crate. An exception becomes an error, and an interrupt is also kept.
pub fn attached<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, dyn_prof::Error> {
    let result =
        parking::if_ended(|| Python::try_attach(|py| call(py).map_err(|error| keep(py, error))));
    result.unwrap_or_else(|| Err("the interpreter is exiting".into()))
}

/// Drops an exception, but keeps an interrupt.
pub fn ok<T>(py: Python<'_>, result: PyResult<T>) -> Option<T> {
    result.map_err(|error| keep(py, error)).ok()
}

fn keep(py: Python<'_>, error: PyErr) -> dyn_prof::Error {
    if error.is_instance_of::<PyKeyboardInterrupt>(py) || error.is_instance_of::<PySystemExit>(py) {
        PENDING.set(Some(error));
        return Box::new(Interrupted);
    }
    error.to_string().into()
}

/// Keeps what one of the job's own signal handlers has raised, which is the job's whatever it is.
pub fn pass_on(error: PyErr) {
    PENDING.set(Some(error));
}

/// Whether this thread has been interrupted.
pub fn is_pending() -> bool {
    let pending = PENDING.take();
    let is_pending = pending.is_some();
    PENDING.set(pending);
    is_pending
}

/// `value`, unless this thread was interrupted on the way to it.
pub fn after<T>(value: T) -> PyResult<T> {
    PENDING.take().map_or(Ok(value), Err)
}
