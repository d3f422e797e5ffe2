//! Tells the recorder of Python's garbage collections.

use dyn_prof::embed::Process;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// It runs no Python code, so no signal handler of the job's can run inside it.
#[pyfunction]
fn dyn_prof_collection(phase: &str, _info: &Bound<'_, PyAny>) {
    Process::with_journal(|journal, _| match phase {
        "start" => journal.begin_collection(),
        _ => journal.end_collection(),
    });
}

/// Adds the callback, once.
pub fn follow(py: Python<'_>) -> PyResult<()> {
    static ADDED: PyOnceLock<()> = PyOnceLock::new();
    let add = || {
        let callback = wrap_pyfunction!(dyn_prof_collection, py)?;
        py.import("gc")?.getattr("callbacks")?.call_method1("append", (callback,)).map(drop)
    };
    ADDED.get_or_try_init(py, add).copied()
}
