//! What `dyn_prof.open` needs that no command prints.

use std::path::PathBuf;

use dyn_prof_client::{Failure, capture, jobs};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// The canonical path of the control directory `dir`; else that of the only live job.
#[pyfunction]
pub fn find_job(py: Python<'_>, dir: Option<PathBuf>) -> PyResult<PathBuf> {
    py.detach(|| jobs::control(dir.as_deref())).map(|it| it.path().to_owned()).map_err(exception)
}

/// Each capture in `dir` as its id and its receipts, oldest first.
#[pyfunction]
pub fn captures_json(py: Python<'_>, dir: PathBuf) -> PyResult<String> {
    let control = py.detach(|| jobs::control(Some(&dir))).map_err(exception)?;
    let mut captures = Vec::new();
    for id in py.detach(|| capture::stored_ids(&control)) {
        let receipts = py.detach(|| control.receipts(&id));
        captures.push((id, receipts));
        py.check_signals()?;
    }
    py.detach(|| serde_json::to_string(&captures)).map_err(|error| exception(error.into()))
}

fn exception(failure: Failure) -> PyErr {
    match failure {
        Failure::BadAnswer(text) => PyRuntimeError::new_err(text),
        Failure::BadInput(text) => PyValueError::new_err(text),
    }
}
