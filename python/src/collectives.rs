//! Tells the recorder when the job polls a collective's handle, or waits for one.

use std::ffi::CString;

use dyn_prof::embed::recorder::{self, Collectives};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyCFunction, PyDict, PyList, PyTuple};

use crate::handles::{self, Shared};
use crate::parking;

#[derive(Clone, Copy)]
enum Purpose {
    Poll,
    Wait,
    GetFuture,
    Then,
    AddCallback,
    CollectAll,
}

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
        "add_done_callback" => (c"add_done_callback", Purpose::AddCallback),
        "_collect_all" => (c"_collect_all", Purpose::CollectAll),
        _ => return Err(PyValueError::new_err(format!("{name} takes no handle"))),
    };
    let (py, original) = (original.py(), original.unbind());
    PyCFunction::new_closure(py, Some(name), None, move |args, keywords| {
        call(original.bind(args.py()), purpose, is_of_work, args, keywords).map(Bound::unbind)
    })
}

/// The same for a process group's method `name`, which issues a collective.
#[pyfunction]
pub fn wrap_group_call<'py>(
    original: Bound<'py, PyAny>,
    name: &str,
) -> PyResult<Bound<'py, PyCFunction>> {
    let (py, original, is_barrier) = (original.py(), original.unbind(), name == "barrier");
    // Each method is wrapped once, and for good.
    let name = Box::leak(CString::new(name)?.into_boxed_c_str());
    PyCFunction::new_closure(py, Some(name), None, move |args, keywords| {
        parking::if_ended(|| {
            let work = original.bind(args.py()).call(args, keywords)?;
            if let Ok(group) = args.get_item(0) {
                handles::note_issued(&group, &work, is_barrier);
            }
            PyResult::Ok(work.unbind())
        })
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
    let derive = |args, handle| call(args).inspect(|future| handles::remember(future, handle));
    let noted = |handle: &_| with_noted_callback(args, handle).unwrap_or_else(|| args.clone());
    let Ok(first) = args.get_item(0) else { return call(args) };
    let handle = handles::collectives(&first);
    match (purpose, handle.or(is_of_work.then(Collectives::default))) {
        (Purpose::CollectAll, _) if args.len() == 1 => {
            let (futures, same) = observe(first)?;
            let collected = call(&PyTuple::new(py, [same])?)?;
            if let Some(all) = handles::of_all(&futures) {
                handles::remember(&collected, all);
            }
            Ok(collected)
        }
        (Purpose::CollectAll, _) | (_, None) => call(args),
        (Purpose::Poll, Some(handle)) => call(args).inspect(|answer| {
            recorder::note_poll(calling_line(py), handle, !answer.is(PyBool::new(py, false)));
        }),
        (Purpose::Wait, Some(handle)) => recorder::wait_for_collective(handle, || call(args)),
        (Purpose::GetFuture, Some(_)) => derive(args, handles::of_work(&first)),
        (Purpose::Then, Some(handle)) => derive(&noted(&handle), handle),
        (Purpose::AddCallback, Some(handle)) => call(&noted(&handle)),
    }
}

/// A list that has the items of `iterable` once torch has read them, if they can be had without
/// changing anything, and what to give torch instead.
fn observe(iterable: Bound<'_, PyAny>) -> PyResult<(Bound<'_, PyList>, Bound<'_, PyAny>)> {
    let py = iterable.py();
    // A subclass's own `__iter__` is left for torch to call.
    let stored = iterable.cast::<PyList>().map(PyListMethods::to_tuple);
    if let Ok(stored) = stored.or_else(|_| iterable.cast::<PyTuple>().cloned()) {
        return Ok((stored.to_list(), iterable));
    }
    let items = PyList::empty(py);
    let kind = iterable.get_type().fully_qualified_name().map(|it| it.to_string());
    match &*kind.unwrap_or_default() {
        "set" | "frozenset" | "dict_keys" | "dict_values" | "collections.deque" => {
            items.call_method1("extend", (&iterable,))?;
            Ok((items, iterable))
        }
        // These can be read only once. Each release of torch takes both kinds, or neither.
        "generator" | "map" => {
            let lists = py.import("itertools")?.call_method1("repeat", (&items,))?;
            let arguments = (wrap_pyfunction!(keep, py)?, lists, iterable);
            Ok((items, py.import("builtins")?.call_method1("map", arguments)?))
        }
        _ => Ok((items, iterable)),
    }
}

#[pyfunction]
fn keep<'py>(items: &Bound<'py, PyList>, item: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    items.append(&item).map(|()| item)
}

/// The arguments of `then` or `add_done_callback`, unless torch is going to refuse them.
fn with_noted_callback<'py>(
    args: &Bound<'py, PyTuple>,
    handle: &Collectives,
) -> Option<Bound<'py, PyTuple>> {
    static PARTIAL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = args.py();
    let (future, callback): (Bound<'_, PyAny>, Bound<'_, PyAny>) = args.extract().ok()?;
    let callback = callback.is_callable().then_some(callback)?;
    // A closure of ours would let go of the callback, and of its tensors, only later.
    let partial = PARTIAL.import(py, "functools", "partial").ok()?;
    let run = wrap_pyfunction!(run_callback, py).ok()?;
    let noted = partial.call1((run, Shared(handle.clone()), callback)).ok()?;
    PyTuple::new(py, [future, noted]).ok()
}

#[pyfunction]
fn run_callback<'py>(
    handle: &Shared,
    callback: &Bound<'py, PyAny>,
    future: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    // The callback of a future that has finished runs within the job's own call of `then`.
    let has_groups_thread = calling_line(callback.py()) == 0;
    let call = || parking::if_ended(|| callback.call1((future,)));
    recorder::run_callback(handle.0.clone(), has_groups_thread, call)
}

/// 0 if no Python code has called.
fn calling_line(_: Python<'_>) -> i32 {
    // SAFETY: the GIL is held, and the frame lives until this call has returned to it.
    unsafe {
        let frame = pyo3::ffi::PyEval_GetFrame();
        if frame.is_null() { 0 } else { pyo3::ffi::PyFrame_GetLineNumber(frame) }
    }
}
