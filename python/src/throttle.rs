//! What the recorders of dumps and of checks do first, for each call that the hooks have seen.

use dyn_prof::embed::{HoldGuard, Throttle};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::interrupt;

/// Raises once the capture is ending early. The hooks then stop, and the first reason stands.
pub fn begin_call(throttle: &Throttle) -> PyResult<HoldGuard<'_>> {
    let hold = throttle.hold();
    if !interrupt::after(throttle.goes_on())? {
        return Err(PyRuntimeError::new_err("the capture has ended"));
    }
    Ok(hold)
}
