//! What `_torch/dump.py` records a dump with.

mod describe;
mod entry;

use std::sync::{Mutex, MutexGuard, PoisonError};

use dyn_prof::embed::{Dump, Entry};
use dyn_prof_analysis::tensor::Stats;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

pub use self::entry::DumpEntry;
use crate::callers::Callers;
use crate::capture::Capture;
use crate::tensor::Batch;

/// How many entries may wait for statistics that are on a device, before those are fetched.
const MAX_HELD: usize = 8192;

#[pyclass(frozen)]
pub struct DumpRecorder {
    dump: Dump,
    /// Autograd has a thread for each device.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    callers: Callers,
    /// For each stack, whether it is within an optimizer.
    optimizing: Vec<bool>,
    batch: Batch,
    /// The statistics that have been fetched in this step. Open entries may still have tickets.
    fetched: Vec<Option<Stats>>,
    /// Whether the batch has any to fetch.
    is_waiting: bool,
    held: Vec<Entry>,
}

#[pymethods]
impl DumpRecorder {
    #[new]
    fn new(capture: &Capture) -> PyResult<Self> {
        let dump =
            Dump::begin(&capture.0).map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        Ok(Self { dump, state: Mutex::default() })
    }

    fn begin_step(&self, py: Python<'_>, step: u64) -> bool {
        self.end_step(py);
        self.dump.begin_step(step)
    }

    fn stop(&self, py: Python<'_>) {
        self.end_step(py);
        self.dump.stop();
    }

    #[pyo3(signature = (name, parent, is_backward, stack = None))]
    fn open(
        this: Bound<'_, Self>,
        name: String,
        parent: Option<String>,
        is_backward: bool,
        stack: Option<usize>,
    ) -> DumpEntry {
        let choice = this.get().dump.open(&name, is_backward);
        DumpEntry::new(this.unbind(), name, parent, is_backward, stack, choice)
    }
}

impl DumpRecorder {
    fn state(&self, py: Python<'_>) -> MutexGuard<'_, State> {
        self.state.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    fn present_stack(&self, py: Python<'_>) -> PyResult<usize> {
        let mut state = self.state(py);
        let (number, frames) = state.callers.identify(py)?;
        if let Some(frames) = frames {
            state.optimizing.push(frames.iter().any(|frame| frame.file.contains("/torch/optim/")));
            self.dump.add_stack(frames);
        }
        Ok(number)
    }

    fn add(&self, py: Python<'_>, mut entry: Entry) {
        let mut state = self.state(py);
        if entry.stack.is_some_and(|stack| state.optimizing.get(stack) == Some(&true)) {
            entry.parent.get_or_insert_with(|| "optimizer".to_owned());
        }
        state.held.push(entry);
        if !state.is_waiting || state.held.len() >= MAX_HELD {
            self.release(py, &mut state);
        }
    }

    fn end_step(&self, py: Python<'_>) {
        let mut state = self.state(py);
        self.release(py, &mut state);
        state.fetched.clear();
    }

    fn release(&self, py: Python<'_>, state: &mut State) {
        if std::mem::take(&mut state.is_waiting) {
            state.fetched.extend(state.batch.fetch(py));
        }
        for mut entry in state.held.drain(..) {
            entry.value.redeem(&state.fetched);
            self.dump.add(entry);
        }
    }
}
