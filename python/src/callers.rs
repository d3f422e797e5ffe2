//! The calling thread's Python stack, cheaply: each distinct one is formatted once, and numbered.

use std::collections::HashMap;
use std::sync::Arc;

use dyn_prof_protocol::stacks::{Frame, is_jobs_own};
use pyo3::prelude::*;
use pyo3::{ffi, intern};

const MAX_DEPTH: usize = 256;
/// Recursion or generated code can make any number of stacks. All after these are one, with no frames.
const MAX_STACKS: usize = 8192;
/// Frames that say only how the call was seen.
const PLUMBING: [&str; 3] = ["/dyn_prof/_torch/", "/torch/nn/modules/module.py", "/torch/_ops.py"];

#[derive(Default)]
pub struct Callers {
    /// By the address of each frame's code, and its place in that.
    numbers: HashMap<Vec<(usize, i32)>, usize>,
    /// Kept alive, so that no other code comes to have their addresses.
    codes: HashMap<usize, Py<PyAny>>,
    is_full: bool,
}

impl Callers {
    /// The number of the present stack, from 0, and its frames if it has not been seen before.
    pub fn identify(&mut self, py: Python<'_>) -> PyResult<(usize, Option<Vec<Frame>>)> {
        let mut key = Vec::new();
        for frame in frames(py) {
            let code = frame.getattr(intern!(py, "f_code"))?;
            key.push((code.as_ptr() as usize, frame.getattr(intern!(py, "f_lasti"))?.extract()?));
        }
        if let Some(&number) = self.numbers.get(&key) {
            return Ok((number, None));
        }
        if self.numbers.len() == MAX_STACKS {
            let is_new = !std::mem::replace(&mut self.is_full, true);
            return Ok((MAX_STACKS, is_new.then(Vec::new)));
        }
        for frame in frames(py) {
            let code = frame.getattr(intern!(py, "f_code"))?;
            self.codes.insert(code.as_ptr() as usize, code.unbind());
        }
        let (number, frames) = (self.numbers.len(), present_stack(py)?);
        self.numbers.insert(key, number);
        Ok((number, Some(frames)))
    }
}

/// The same, with each stack's innermost frames kept as text.
#[derive(Default)]
pub struct FormattedStacks {
    callers: Callers,
    stacks: Vec<Arc<[String]>>,
}

impl FormattedStacks {
    /// The number of the present stack.
    pub fn identify(&mut self, py: Python<'_>) -> PyResult<usize> {
        const KEPT: usize = 32;
        let (number, frames) = self.callers.identify(py)?;
        if let Some(frames) = frames {
            let mut frames = frames.iter().map(Frame::to_string);
            let mut kept: Vec<_> = frames.by_ref().take(KEPT).collect();
            // A library's calls may be deeper than that.
            kept.extend(frames.filter(|it| is_jobs_own(it)).take(KEPT / 4));
            self.stacks.push(kept.into());
        }
        Ok(number)
    }

    pub fn get(&self, number: usize) -> Arc<[String]> {
        self.stacks.get(number).cloned().unwrap_or_default()
    }
}

/// The job's own frames, innermost first.
fn present_stack(py: Python<'_>) -> PyResult<Vec<Frame>> {
    let mut stack = Vec::new();
    for frame in frames(py) {
        let code = frame.getattr(intern!(py, "f_code"))?;
        let text = |name| PyResult::Ok(code.getattr(name)?.str()?.to_string_lossy().into_owned());
        let file = text("co_filename")?;
        if !PLUMBING.iter().any(|part| file.contains(part)) {
            let line = frame.getattr(intern!(py, "f_lineno"))?.extract().ok();
            stack.push(Frame { function: text("co_name")?, file, line });
        }
    }
    Ok(stack)
}

fn frames(py: Python<'_>) -> impl Iterator<Item = Bound<'_, PyAny>> {
    // SAFETY: the thread is attached, and the result is null or a borrowed reference to a frame.
    let innermost = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) };
    let outer = move |frame: &Bound<'_, PyAny>| {
        frame.getattr(intern!(py, "f_back")).ok().filter(|it| !it.is_none()).map(Bound::unbind)
    };
    std::iter::successors(innermost, move |frame| Some(outer(frame)?.into_bound(py)))
        .take(MAX_DEPTH)
}
