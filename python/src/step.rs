//! `dyn_prof.step`, which is called through Python's C interface and not through PyO3's wrapper.
//!
//! That wrapper takes a lock and counts attachments, which is a fifth of an idle step.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use dyn_prof::embed::{Process, Stepped};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::detours::Detour;
use crate::{counting, exiting, handlers, interrupt, recorder};

/// Makes the function, as one of `module`'s.
pub fn function<'py>(module: &Bound<'py, PyModule>) -> PyResult<Bound<'py, PyAny>> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: c"step".as_ptr(),
        // The interpreter calls this kind directly, and one with no arguments through a helper.
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFast: step },
        ml_flags: ffi::METH_FASTCALL,
        ml_doc: c"step($module, /)\n--\n\nEnds a step. While nothing is asked of the job, this costs less than two empty functions.".as_ptr(),
    }));
    // SAFETY: the definition lives for ever, and its flags are those of its function. The result
    // is a new reference, or null with an exception set.
    unsafe {
        let made = ffi::PyCFunction_NewEx(definition, module.as_ptr(), module.name()?.as_ptr());
        Bound::from_owned_ptr_or_err(module.py(), made)
    }
}

extern "C" fn step(
    _module: *mut ffi::PyObject,
    _arguments: *mut *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
) -> *mut ffi::PyObject {
    if count != 0 {
        return answer(|_| Err(PyTypeError::new_err("step() takes no arguments")));
    }
    if Detour::is_any_wanted() {
        return answer(|py| match Detour::Intercept.take() {
            true => counting::run_interceptor(),
            false => counted_step(py, None),
        });
    }
    match Process::try_step() {
        // SAFETY: Python holds the GIL while it calls this.
        Stepped::Idle => unsafe { Python::assume_attached() }.None().into_ptr(),
        stepped => answer(|py| conclude(py, stepped)),
    }
}

/// A step that is not intercepted, as we have counted it. A trainer says which is `next`.
#[pyfunction]
pub fn counted_step(py: Python<'_>, next: Option<u64>) -> PyResult<()> {
    recorder::report_if_asked();
    let step_to = |next| py.detach(|| Process::current().step_to(next));
    match next.map_or_else(Process::try_step, step_to) {
        Stepped::Idle => Ok(()),
        stepped => conclude(py, stepped),
    }
}

#[cold]
fn conclude(py: Python<'_>, stepped: Stepped) -> PyResult<()> {
    let stepped = if stepped == Stepped::Busy { py.detach(Process::step) } else { stepped };
    handlers::remember(py);
    match interrupt::after(stepped)? {
        Stepped::Terminated(code) => Err(exiting::begin(py, code)),
        _ => Ok(()),
    }
}

/// Runs `call`, and gives its result as a C function does. A panic has been printed, and is dropped.
#[cold]
fn answer(call: impl FnOnce(Python<'_>) -> PyResult<()>) -> *mut ffi::PyObject {
    let run = |py: Python<'_>| match catch_unwind(AssertUnwindSafe(|| call(py))) {
        Ok(Err(error)) => {
            error.restore(py);
            null_mut()
        }
        _ => py.None().into_ptr(),
    };
    // SAFETY: Python holds the GIL while it calls `step`, also as the interpreter exits.
    unsafe { Python::attach_unchecked(run) }
}
