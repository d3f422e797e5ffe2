//! Markers. They take any object, since a marker must never raise into the job.

use dyn_prof::embed::{next_range_id, recorder};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::interrupt;

/// What `str` makes of `value`, with anything that is not Unicode replaced.
pub fn text_of(value: &Bound<'_, PyAny>) -> String {
    // `str()` runs the job's signal handlers, so it is called only if it must be.
    let text = value.cast_exact::<PyString>().ok().cloned();
    let text = text.or_else(|| interrupt::ok(value.py(), value.str()));
    text.map_or_else(|| "?".to_owned(), |text| text.to_string_lossy().into_owned())
}

#[pyfunction]
pub fn mark(message: &Bound<'_, PyAny>, domain: &Bound<'_, PyAny>) {
    recorder().inspect(|it| it.add(&text_of(domain), &text_of(message), None));
}

#[pyfunction]
pub fn begin_range(message: &Bound<'_, PyAny>, domain: &Bound<'_, PyAny>) -> u64 {
    let id = next_range_id();
    recorder().inspect(|it| it.add(&text_of(domain), &text_of(message), Some(id)));
    id
}

#[pyfunction]
pub fn end_range(id: &Bound<'_, PyAny>) {
    if let Some(recorder) = recorder()
        && let Ok(id) = id.extract()
    {
        recorder.end(id);
    }
}
