//! Reading a Python object without running any of its code.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The dict that the object really has, whatever its class says of `__dict__`.
pub fn instance_dict<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyDict>> {
    // SAFETY: the thread is attached and `value` is alive. The result is a new reference, or null
    // with an exception set.
    let dict = unsafe {
        let dict = ffi::PyObject_GenericGetDict(value.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(value.py(), dict)
    };
    dict.ok()?.cast_into().ok()
}
