//! What `_torch/dump.py` records a dump with.

mod awaited;
mod describe;
mod entry;

use std::sync::{Mutex, MutexGuard, PoisonError};

use dyn_prof::embed::{Dump, Entry};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use self::awaited::Awaited;
pub use self::entry::DumpEntry;
use crate::callers::Callers;
use crate::capture::PyCapture;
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
    awaited: Awaited,
    /// Autograd has a thread for each device.
    stacks: Mutex<Stacks>,
}

#[derive(Default)]
struct Stacks {
    callers: Callers,
    /// For each, whether it is within an optimizer.
    optimizing: Vec<bool>,
}

#[pymethods]
impl DumpRecorder {
    #[new]
    fn new(capture: &PyCapture) -> PyResult<Self> {
        let dump =
            Dump::begin(&capture.0).map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        let (awaited, stacks) = Default::default();
        Ok(Self { capture: capture.0.clone(), dump, awaited, stacks })
    }

    fn begin_step(&self, py: Python<'_>, step: u64) -> bool {
        let hold = self.dump.throttle.hold();
        if self.awaited.is_waiting(py) && Batch::can_fetch(py) {
            self.awaited.fetch(py);
        }
        self.awaited.hand_over(py, false, |fetched| self.dump.release(&std::mem::take(fetched)));
        drop(hold);
        self.dump.begin_step(step)
    }

    fn stop(&self, py: Python<'_>) {
        self.awaited.fetch(py);
        self.awaited.hand_over(py, true, |fetched| self.dump.release(fetched));
        self.dump.stop();
    }

    /// Raises once the capture is ending early, so that the hooks stop.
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
            let _hold = throttle::begin_call(&dump.throttle)?;
            let open = || dump.open(&name, is_backward);
            if dump.is_behind() { this.py().detach(open) } else { open() }
        };
        let (recorder, withheld, parts) = (this.unbind(), None, Vec::new());
        let entry =
            DumpEntry { recorder, name, parent, is_backward, stack, choice, withheld, parts };
        interrupt::after(entry)
    }
}

impl DumpRecorder {
    fn stacks(&self, py: Python<'_>) -> MutexGuard<'_, Stacks> {
        self.stacks.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    fn present_stack(&self, py: Python<'_>) -> PyResult<usize> {
        let mut stacks = self.stacks(py);
        let (number, frames) = stacks.callers.identify(py)?;
        if let Some(frames) = frames {
            stacks.optimizing.push(frames.iter().any(|frame| frame.file.contains("/torch/optim/")));
            self.dump.add_stack(frames);
        }
        Ok(number)
    }

    fn add(&self, py: Python<'_>, mut entry: Entry) {
        if entry.stack.is_some_and(|stack| self.stacks(py).optimizing.get(stack) == Some(&true)) {
            entry.parent.get_or_insert_with(|| "optimizer".to_owned());
        }
        let held = self.dump.add(entry);
        let is_forced = held >= MAX_HELD_IN_GRAPH;
        let is_due = held >= MAX_HELD || self.dump.is_step_held();
        if is_forced || is_due && Batch::can_fetch(py) {
            self.awaited.fetch(py);
        }
        self.awaited.hand_over(py, is_forced, |fetched| self.dump.release(fetched));
    }
}
