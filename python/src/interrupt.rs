//! The exceptions that belong to the job, carried past the Rust code that they interrupted:
//! those that are no `Exception`, as `SystemExit`, and whatever its signal handlers raise.

use std::cell::Cell;

use dyn_prof::embed::{Interrupted, Process, is_dying};
use dyn_prof_os::host::is_main_thread;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::signals::Disposition;
use crate::{handlers, parking};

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
    if !error.is_instance_of::<PyException>(py) || handlers::have_raised(py, &error) {
        pass_on(error);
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
    handlers::have_raised(error.py(), &PyErr::from_value(error))
}

/// Keeps `error` for the next `step()`.
#[pyfunction]
pub fn raise_later(error: Bound<'_, PyAny>) {
    pass_on(PyErr::from_value(error));
}

/// Keeps what is the job's for [`after`], which the next `step()` calls if nothing does sooner.
pub fn pass_on(error: PyErr) {
    PENDING.set(Some(error));
    Process::current().wake_at_next_step();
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
    let Some(error) = PENDING.take() else { return Ok(value) };
    // The job does not go on to its `finally` blocks in a process that is as good as dead.
    if is_dying() {
        Python::attach(|py| py.detach(|| Process::current().wait_for_death()));
    }
    Err(error)
}

/// Runs `call` without the GIL, which the thread that it may wait for could need.
pub fn released<T: Send>(py: Python<'_>, call: impl FnOnce() -> T + Send) -> PyResult<T> {
    after(py.detach(call))
}

/// Runs `work`, and only then the handlers of the signals that came meanwhile.
///
/// An exception in the middle of starting or stopping a profiler would leave it running for ever.
pub fn postponing_handlers<T>(py: Python<'_>, work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    if !is_main_thread() {
        return work();
    }
    let (module, frames_by_signal) = (py.import("_signal")?, PyDict::new(py));
    let set = |number, handler: &Bound<'_, PyAny>| {
        let disposition = Disposition::of(number);
        // It runs the handlers that are due first, and fails if one raises.
        let try_once = |_| ok(py, module.call_method1("signal", (number, handler)));
        (0..3).find_map(try_once);
        disposition.set(number);
    };
    let (note, handlers) = (frames_by_signal.getattr("__setitem__")?, handlers::installed(py)?);
    handlers.iter().for_each(|(number, _)| set(*number, &note));
    let result = work();
    handlers.iter().for_each(|(number, handler)| set(*number, handler));
    for (number, handler) in handlers {
        if let Some(frame) = frames_by_signal.get_item(number)?
            && let Err(raised) = handler.call1((number, frame))
        {
            pass_on(raised);
        }
    }
    result
}
