//! The exceptions that belong to the job, carried past the Rust code that they interrupted:
//! `KeyboardInterrupt`, `SystemExit`, and whatever its signal handlers raise.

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
    if error.is_instance_of::<PyKeyboardInterrupt>(py)
        || error.is_instance_of::<PySystemExit>(py)
        || passes_through_handler(py, &error)
    {
        PENDING.set(Some(error));
        return Box::new(Interrupted);
    }
    // `to_string` would run them too, and drop what they raise.
    run_handlers(py);
    error.to_string().into()
}

/// Runs the handlers of the signals that have come, and keeps what they raise.
pub fn run_handlers(py: Python<'_>) {
    if let Err(raised) = py.check_signals() {
        pass_on(raised);
    }
}

/// Whether one of the job's signal handlers raised `error`.
#[pyfunction]
pub fn is_from_signal_handler(error: Bound<'_, PyAny>) -> bool {
    passes_through_handler(error.py(), &PyErr::from_value(error))
}

/// Keeps `error` for the next `step()`.
#[pyfunction]
pub fn raise_later(error: Bound<'_, PyAny>) {
    pass_on(PyErr::from_value(error));
}

fn passes_through_handler(py: Python<'_>, error: &PyErr) -> bool {
    let Some(traceback) = error.traceback(py) else { return false };
    let handlers = handlers_code(py).unwrap_or_default();
    let entries = std::iter::successors(Some(traceback.into_any()), |entry| {
        entry.getattr("tb_next").ok().filter(|next| !next.is_none())
    });
    entries
        .filter_map(|entry| entry.getattr("tb_frame").ok()?.getattr("f_code").ok())
        .any(|code| handlers.iter().any(|handler| handler.is(&code)))
}

fn handlers_code(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let signal = py.import("_signal")?;
    let numbers = 1..signal.getattr("NSIG")?.extract::<i32>()?;
    let handlers = numbers.filter_map(|it| signal.call_method1("getsignal", (it,)).ok());
    Ok(handlers.filter(|it| it.is_callable()).filter_map(code_of).collect())
}

/// The code of a function, a method, a `functools.partial` or a callable object.
fn code_of(handler: Bound<'_, PyAny>) -> Option<Bound<'_, PyAny>> {
    let code_in = |name| handler.getattr(name)?.getattr("__code__");
    handler.getattr("__code__").or_else(|_| code_in("__call__")).or_else(|_| code_in("func")).ok()
}

/// Keeps what one of the job's own signal handlers has raised, which is the job's whatever it is.
fn pass_on(error: PyErr) {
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
