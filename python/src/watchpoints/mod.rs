//! Watchpoints: the calls that set them, and what `watcher.py` shows them tensors with.

mod graph_nodes;
mod observer;

use dyn_prof::embed;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub use self::observer::Observer;
use crate::interrupt;

/// Adds the watchpoints that the JSON `written` describes, and returns their ids.
#[pyfunction]
pub fn add_watchpoints(py: Python<'_>, written: &str) -> PyResult<Vec<String>> {
    interrupt::released(py, || embed::watchpoints::add(written))?.map_err(PyValueError::new_err)
}

#[pyfunction]
pub fn remove_watchpoints(py: Python<'_>, ids: Option<Vec<String>>) -> PyResult<()> {
    interrupt::released(py, || embed::watchpoints::remove(ids))
}

#[pyfunction]
pub fn hits_json() -> String {
    serde_json::to_string(&embed::watchpoints::hits()).unwrap_or_else(|_| "[]".to_owned())
}
