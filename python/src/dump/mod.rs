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
use crate::{interrupt, throttle};

/// How many entries may wait for statistics that are on a device, before those are fetched.
const MAX_HELD: usize = 8192;
/// The same while they cannot be fetched, before they are given up.
const MAX_HELD_IN_GRAPH: usize = 8 * MAX_HELD;

#[pyclass(frozen)]
pub struct DumpRecorder {
    capture: dyn_prof::Capture,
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
}

#[pymethods]
impl DumpRecorder {
    #[new]
    fn new(capture: &Capture) -> PyResult<Self> {
        let dump =
            Dump::begin(&capture.0).map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        Ok(Self { capture: capture.0.clone(), dump, state: Mutex::default() })
    }

    fn begin_step(&self, py: Python<'_>, step: u64) -> bool {
        let (hold, mut state) = (self.dump.throttle().hold(), self.state(py));
        if !state.is_waiting || Batch::can_fetch(py) {
            self.release(py, &mut state);
            state.fetched.clear();
        }
        drop((hold, state));
        self.dump.begin_step(step)
    }

    fn stop(&self, py: Python<'_>) {
        self.release(py, &mut self.state(py));
        self.dump.stop();
    }

    /// Raises once the capture has fallen short, so that the tap gives up.
    #[pyo3(signature = (name, parent, is_backward, stack = None))]
    fn open(
        this: Bound<'_, Self>,
        name: String,
        parent: Option<String>,
        is_backward: bool,
        stack: Option<usize>,
    ) -> PyResult<DumpEntry> {
        let choice = {
            let dump = &this.get().dump;
            let _hold = throttle::begin_call(dump.throttle())?;
            let open = || dump.open(&name, is_backward);
            if dump.is_behind() { this.py().detach(open) } else { open() }
        };
        interrupt::after(DumpEntry::new(this.unbind(), name, parent, is_backward, stack, choice))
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
        let held = self.dump.add(entry);
        let is_due = || held >= MAX_HELD || self.dump.is_step_held();
        if !state.is_waiting || held >= MAX_HELD_IN_GRAPH || is_due() && Batch::can_fetch(py) {
            self.release(py, &mut state);
        }
    }

    fn release(&self, py: Python<'_>, state: &mut State) {
        if std::mem::take(&mut state.is_waiting) {
            state.fetched.extend(state.batch.fetch(py));
        }
        self.dump.release(&state.fetched);
    }
}
