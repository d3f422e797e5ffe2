//! Tells the recorder when the job polls a collective's handle, or waits for one.
//!
//! A handle is a `Work`, or a `Future` that comes from one. Other futures may be the job's own work.

use dyn_prof::embed::recorder;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyCFunction, PyDict, PySet, PyTuple, PyWeakrefReference};

use crate::parking;

#[derive(Clone, Copy)]
enum Purpose {
    Poll,
    Wait,
    GetFuture,
    Then,
    CollectAll,
}

/// Weak references. A `WeakSet` is Python code, which Dynamo or a tracer would see.
static FUTURES: PyOnceLock<Py<PySet>> = PyOnceLock::new();

/// What to put in place of torch's own built-in function `name`.
///
/// It is a built-in function too. pybind11 would take anything else for a subclass's override, and
/// call it without end.
#[pyfunction]
pub fn wrap_handle_call<'py>(
    original: Bound<'py, PyAny>,
    name: &str,
    is_of_work: bool,
) -> PyResult<Bound<'py, PyCFunction>> {
    let (name, purpose) = match name {
        "is_completed" => (c"is_completed", Purpose::Poll),
        "done" => (c"done", Purpose::Poll),
        "wait" => (c"wait", Purpose::Wait),
        "get_future" => (c"get_future", Purpose::GetFuture),
        "then" => (c"then", Purpose::Then),
        "_collect_all" => (c"_collect_all", Purpose::CollectAll),
        _ => return Err(PyValueError::new_err(format!("{name} takes no handle"))),
    };
    let (py, original) = (original.py(), original.unbind());
    PyCFunction::new_closure(py, Some(name), None, move |args, keywords| {
        call(original.bind(args.py()), purpose, is_of_work, args, keywords).map(Bound::unbind)
    })
}

fn call<'py>(
    original: &Bound<'py, PyAny>,
    purpose: Purpose,
    is_of_work: bool,
    args: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = args.py();
    // A wait gives up the GIL, and so may a subclass's Python code.
    let call = |args| parking::if_ended(|| original.call(args, keywords));
    let derive = |args| call(args).inspect(|future| _ = remember(future));
    let takes_handles = |first: Bound<'py, PyAny>| match purpose {
        Purpose::CollectAll => first.extract().is_ok_and(|all: Vec<_>| all.iter().all(is_handle)),
        _ => is_of_work || is_handle(&first),
    };
    match purpose {
        _ if !args.get_item(0).is_ok_and(takes_handles) => call(args),
        Purpose::Poll => call(args).inspect(|answer| {
            recorder::note_poll(calling_line(py), !answer.is(PyBool::new(py, false)));
        }),
        Purpose::Wait => recorder::wait_for_collective(|| call(args)),
        Purpose::GetFuture | Purpose::CollectAll => derive(args),
        Purpose::Then => derive(with_noted_callback(args).as_ref().unwrap_or(args)),
    }
}

/// The arguments of `then`, unless torch is going to refuse them.
fn with_noted_callback<'py>(args: &Bound<'py, PyTuple>) -> Option<Bound<'py, PyTuple>> {
    static PARTIAL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = args.py();
    let (future, callback): (Bound<'_, PyAny>, Bound<'_, PyAny>) = args.extract().ok()?;
    let callback = callback.is_callable().then_some(callback)?;
    // A closure of ours would let go of the callback, and of its tensors, only later.
    let partial = PARTIAL.import(py, "functools", "partial").ok()?;
    let noted = partial.call1((wrap_pyfunction!(run_callback, py).ok()?, callback)).ok()?;
    PyTuple::new(py, [future, noted]).ok()
}

#[pyfunction]
fn run_callback<'py>(
    callback: &Bound<'py, PyAny>,
    future: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    recorder::run_callback(|| parking::if_ended(|| callback.call1((future,))))
}

fn futures(py: Python<'_>) -> PyResult<&Bound<'_, PySet>> {
    Ok(FUTURES.get_or_try_init(py, || PySet::empty(py).map(Bound::unbind))?.bind(py))
}

fn remember(future: &Bound<'_, PyAny>) -> PyResult<()> {
    let all = futures(future.py())?;
    all.add(PyWeakrefReference::new_with(future, all.getattr("discard")?)?)
}

fn is_handle(future: &Bound<'_, PyAny>) -> bool {
    let is_remembered = || futures(future.py())?.contains(PyWeakrefReference::new(future)?);
    is_remembered().unwrap_or(false)
}

/// 0 if no Python code has called.
fn calling_line(_: Python<'_>) -> i32 {
    // SAFETY: the GIL is held, and the frame lives until this call has returned to it.
    unsafe {
        let frame = pyo3::ffi::PyEval_GetFrame();
        if frame.is_null() { 0 } else { pyo3::ffi::PyFrame_GetLineNumber(frame) }
    }
}
