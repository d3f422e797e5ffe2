//! The job's signal handlers: telling what they raise from a fault of ours.
//!
//! Python runs a handler wherever the main thread is, so its exception comes out of our code like
//! any other. Only the traceback shows the difference.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyInt, PySet, PyTuple};

/// `CO_VARARGS`.
const TAKES_MORE_ARGUMENTS: u32 = 4;

/// Whether `error` has come out of a signal handler.
///
/// A handler may have replaced itself, and it may have dropped its arguments, so both are tried.
pub fn have_raised(py: Python<'_>, error: &PyErr) -> bool {
    let Some(traceback) = error.traceback(py) else { return false };
    remember(py);
    let entries = std::iter::successors(Some(traceback.into_any()), |entry| {
        entry.getattr("tb_next").ok().filter(|next| !next.is_none())
    });
    entries.filter_map(|entry| entry.getattr("tb_frame").ok()).any(|frame| {
        let is_known = || known(py)?.contains(frame.getattr("f_code")?);
        is_known().unwrap_or(false) || has_handlers_arguments(&frame).unwrap_or(false)
    })
}

/// Notes the handlers that are installed now.
pub fn remember(py: Python<'_>) {
    if let (Ok(known), Ok(handlers)) = (known(py), installed(py)) {
        let _ =
            handlers.into_iter().filter_map(|it| code_of(it.1)).try_for_each(|it| known.add(it));
    }
}

/// Each signal that has a handler in Python, with that.
pub fn installed(py: Python<'_>) -> PyResult<Vec<(i32, Bound<'_, PyAny>)>> {
    static GETSIGNAL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let getsignal = GETSIGNAL.import(py, "_signal", "getsignal")?;
    let all = (1..=libc::SIGRTMAX()).filter_map(|it| Some((it, getsignal.call1((it,)).ok()?)));
    Ok(all.filter(|it| it.1.is_callable()).collect())
}

/// The code of each handler that has been seen.
fn known(py: Python<'_>) -> PyResult<&Bound<'_, PySet>> {
    static KNOWN: PyOnceLock<Py<PySet>> = PyOnceLock::new();
    Ok(KNOWN.get_or_try_init(py, || PySet::empty(py).map(Bound::unbind))?.bind(py))
}

/// The code of a function, a method, a `functools.partial` or a callable object.
fn code_of(handler: Bound<'_, PyAny>) -> Option<Bound<'_, PyAny>> {
    let py = handler.py();
    let code = intern!(py, "__code__");
    let code_in = |name| handler.getattr(name)?.getattr(code);
    let found = handler.getattr(code).or_else(|_| code_in(intern!(py, "__call__")));
    found.or_else(|_| code_in(intern!(py, "func"))).ok()
}

/// Whether `frame` was called with a number and then its own caller's frame, as only a handler is.
fn has_handlers_arguments(frame: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (code, locals) = (frame.getattr("f_code")?, frame.getattr("f_locals")?);
    let names = code.getattr("co_varnames")?;
    let argument = |index: usize| locals.get_item(names.get_item(index)?);
    let count = code.getattr("co_argcount")?.extract()?;
    let mut arguments: Vec<_> = (0..count).filter_map(|index| argument(index).ok()).collect();
    if code.getattr("co_flags")?.extract::<u32>()? & TAKES_MORE_ARGUMENTS != 0 {
        arguments.extend(argument(count)?.cast_into::<PyTuple>()?);
    }
    let caller = frame.getattr("f_back")?;
    let is_pair = |number: &Bound<'_, PyAny>, interrupted: &Bound<'_, PyAny>| {
        number.is_instance_of::<PyInt>() && interrupted.is(&caller)
    };
    Ok(!caller.is_none() && arguments.windows(2).any(|it| is_pair(&it[0], &it[1])))
}
