//! What `dyn_prof._ending` and `dyn_prof._auto.early` need to follow a process from start to end.

use dyn_prof::embed::{EarlyJoin, Grounds, Process};
use dyn_prof::{Options, Placement};
use dyn_prof_analysis::history::Ending;
use pyo3::prelude::*;

use crate::frames::Frames;
use crate::markers::text_of;
use crate::{interrupt, libtorch};

type Text<'py> = Bound<'py, PyAny>;

/// Joins provisionally, or tells a process that has what more is known. Returns whether it joined.
#[pyfunction]
pub fn join_early(
    py: Python<'_>,
    backend: Py<PyAny>,
    grounds: &str,
    place: Option<(u32, u32)>,
    main_thread: u64,
) -> PyResult<bool> {
    let grounds = match grounds {
        "group" => Grounds::Group,
        "launcher" => Grounds::Launcher,
        _ => Grounds::Guess,
    };
    let placement = place.map(|(rank, size)| Placement::new(rank, size));
    let early = EarlyJoin { grounds, placement, main_thread };
    let join = |options: Options| Process::current().join_early(options, early);
    crate::join(py, None, backend, join)
}

#[pyfunction]
pub fn note_exception(py: Python<'_>, kind: Text<'_>, message: Text<'_>, frames: Frames<'_>) {
    let ending = Ending::exception(&text_of(&kind), &text_of(&message), frames.into());
    py.detach(|| Process::current().note_ending(ending));
}

#[pyfunction]
pub fn note_exit(py: Python<'_>, status: u8) {
    py.detach(|| Process::current().note_ending(Ending::Exit { status: status.into() }));
}

/// Ends the captures and waits for their files, and stays in the job.
#[pyfunction]
pub fn end_captures(py: Python<'_>) -> PyResult<()> {
    interrupt::released(py, || {
        Process::current().end_captures();
        libtorch::protect_from_exit();
    })
}

/// Leaves the job. If the process `is_ending`, how it does so can still be noted afterwards.
#[pyfunction]
pub fn shutdown(py: Python<'_>, is_ending: bool) -> PyResult<()> {
    interrupt::released(py, || {
        Process::current().shutdown(is_ending);
        libtorch::protect_from_exit();
    })
}
