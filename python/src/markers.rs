//! Markers. They take any object, since a marker must never raise into the job.

use dyn_prof::embed;
use pyo3::prelude::*;

/// What `str` makes of `value`, with anything that is not Unicode replaced.
pub fn text_of(value: &Bound<'_, PyAny>) -> String {
    value.str().map_or_else(|_| "?".to_owned(), |text| text.to_string_lossy().into_owned())
}

#[pyfunction]
pub fn mark(message: &Bound<'_, PyAny>, domain: &Bound<'_, PyAny>) {
    if embed::is_recording() {
        embed::mark_in(&text_of(domain), &text_of(message));
    }
}

#[pyfunction]
pub fn begin_range(message: &Bound<'_, PyAny>, domain: &Bound<'_, PyAny>) -> u64 {
    if embed::is_recording() {
        embed::begin_range(&text_of(domain), &text_of(message))
    } else {
        embed::next_range_id()
    }
}

#[pyfunction]
pub fn end_range(id: &Bound<'_, PyAny>) {
    if embed::is_recording()
        && let Ok(id) = id.extract()
    {
        embed::end_range(id);
    }
}
