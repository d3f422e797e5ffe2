//! Tells the recorder when the job polls a collective's handle, or waits for one.
//!
//! A handle is a `Work`, or a `Future` that comes from one. Other futures may be the job's own work.

use dyn_prof::embed::recorder;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyCFunction, PySet, PyWeakrefReference};

use crate::parking;

enum Purpose {
    Poll,
    Wait,
    MakeFuture,
}

/// Weak references. Unlike a `WeakSet`, it runs no Python code, which Dynamo or a tracer would see.
static FUTURES: PyOnceLock<Py<PySet>> = PyOnceLock::new();

/// What to put in place of torch's own `instancemethod` of `Work` or of `Future`.
///
/// It is a built-in function in an `instancemethod` too. pybind11 would take anything else for a
/// subclass's override, and call it without end.
#[pyfunction]
pub fn wrap_handle_method<'py>(
    method: &Bound<'py, PyAny>,
    name: &str,
    is_of_work: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (name, purpose) = match name {
        "is_completed" => (c"is_completed", Purpose::Poll),
        "done" => (c"done", Purpose::Poll),
        "wait" => (c"wait", Purpose::Wait),
        "get_future" => (c"get_future", Purpose::MakeFuture),
        "then" => (c"then", Purpose::MakeFuture),
        _ => return Err(PyValueError::new_err(format!("{name} is no method of a handle"))),
    };
    let original = method.getattr("__func__")?.unbind();
    let wrapper =
        PyCFunction::new_closure(method.py(), Some(name), None, move |args, keywords| {
            let py = args.py();
            // A wait gives up the GIL, and so may a subclass's Python code.
            let call = || parking::if_ended(|| original.bind(py).call(args, keywords));
            let is_handle = is_of_work || args.get_item(0).and_then(is_remembered).unwrap_or(false);
            let answer = match purpose {
                _ if !is_handle => call(),
                Purpose::Poll => call().inspect(|answer| {
                    recorder::note_poll(calling_line(py), !answer.is(PyBool::new(py, false)));
                }),
                Purpose::Wait => recorder::wait_for_collective(call),
                Purpose::MakeFuture => call().inspect(|future| _ = remember(future)),
            };
            answer.map(Bound::unbind)
        })?;
    method.get_type().call1((wrapper,))
}

fn futures(py: Python<'_>) -> PyResult<&Bound<'_, PySet>> {
    Ok(FUTURES.get_or_try_init(py, || PySet::empty(py).map(Bound::unbind))?.bind(py))
}

fn remember(future: &Bound<'_, PyAny>) -> PyResult<()> {
    let all = futures(future.py())?;
    all.add(PyWeakrefReference::new_with(future, all.getattr("discard")?)?)
}

fn is_remembered(future: Bound<'_, PyAny>) -> PyResult<bool> {
    futures(future.py())?.contains(PyWeakrefReference::new(&future)?)
}

/// 0 if no Python code has called.
fn calling_line(_: Python<'_>) -> i32 {
    // SAFETY: the GIL is held, and the frame lives until this call has returned to it.
    unsafe {
        let frame = pyo3::ffi::PyEval_GetFrame();
        if frame.is_null() { 0 } else { pyo3::ffi::PyFrame_GetLineNumber(frame) }
    }
}
