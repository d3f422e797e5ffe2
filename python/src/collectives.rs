//! Tells the recorder when the job asks whether a collective has finished.

use dyn_prof::embed::recorder;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyCFunction, PyType};

use crate::parking;

/// Takes torch's class `Work`. Call it once.
///
/// The wrapper is a built-in function in an `instancemethod`, like torch's own. pybind11 would take
/// anything else for a subclass's override, and call it without end.
#[pyfunction]
pub fn follow_polls(work: &Bound<'_, PyType>) -> PyResult<()> {
    let method = work.getattr("__dict__")?.get_item("is_completed")?;
    let original = method.getattr("__func__")?.unbind();
    let name = Some(c"is_completed");
    let wrapper = PyCFunction::new_closure(work.py(), name, None, move |args, keywords| {
        let py = args.py();
        // A subclass's Python code may give up the GIL.
        let answer = parking::if_ended(|| original.call(py, args, keywords))?;
        recorder::note_poll(!answer.is(PyBool::new(py, false)));
        PyResult::Ok(answer)
    })?;
    work.setattr("is_completed", method.get_type().call1((wrapper,))?)
}
