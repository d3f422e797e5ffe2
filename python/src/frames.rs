//! A stack as Python hands it over.

use dyn_prof_analysis::finding::Frame;
use pyo3::prelude::*;

use crate::markers::text_of;

/// Innermost first, each with its function, file and line.
#[derive(FromPyObject)]
pub struct Frames<'py>(Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>, Option<u32>)>);

impl From<Frames<'_>> for Vec<Frame> {
    fn from(Frames(frames): Frames<'_>) -> Self {
        let frames = frames.into_iter().map(|(function, file, line)| Frame {
            function: text_of(&function),
            file: text_of(&file),
            line,
        });
        frames.collect()
    }
}
