//! A step's statistics that are on devices, each known by a ticket.

use std::sync::{Mutex, MutexGuard, PoisonError};

use dyn_prof_analysis::tensor::Stats;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::tensor::{Batch, Measure, TensorHandle};

/// Its lock is never held while Python code runs, in which this very thread may stop the dump.
#[derive(Default)]
pub struct Awaited(Mutex<State>);

#[derive(Default)]
struct State {
    /// By ticket. Entries that are still open may have any of them.
    fetched: Vec<Option<Stats>>,
    /// Those with the tickets that follow.
    batch: Batch,
    /// How many threads are fetching. Autograd has one for each device.
    fetching: usize,
}

impl Awaited {
    /// [`TensorHandle::measure`], with a ticket for what comes later.
    pub fn measure(&self, py: Python<'_>, tensor: &TensorHandle<'_>) -> Measure {
        let mut own = Batch::default();
        let measure = tensor.measure(&mut own);
        let Measure::Later(index) = measure else { return measure };
        let mut state = self.state(py);
        let ticket = state.fetched.len() + state.batch.len() + index;
        state.batch.append(own);
        Measure::Later(ticket)
    }

    pub fn is_waiting(&self, py: Python<'_>) -> bool {
        self.state(py).is_waiting()
    }

    /// Waits for them. Unless [`Batch::can_fetch`], they are lost.
    pub fn fetch(&self, py: Python<'_>) {
        let mut state = self.state(py);
        let (mut batch, first) = (std::mem::take(&mut state.batch), state.fetched.len());
        state.fetched.resize(first + batch.len(), None);
        state.fetching += 1;
        drop(state);
        let fetched = batch.fetch(py);
        let mut state = self.state(py);
        state.fetched.iter_mut().skip(first).zip(fetched).for_each(|(slot, stats)| *slot = stats);
        state.fetching -= 1;
    }

    /// Gives `take` all that have been fetched, unless some are awaited and it is not `is_forced`.
    pub fn hand_over(
        &self,
        py: Python<'_>,
        is_forced: bool,
        take: impl FnOnce(&mut Vec<Option<Stats>>),
    ) {
        let mut state = self.state(py);
        if is_forced || !state.is_waiting() {
            take(&mut state.fetched);
        }
    }

    fn state(&self, py: Python<'_>) -> MutexGuard<'_, State> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_waiting(&self) -> bool {
        self.batch.len() + self.fetching > 0
    }
}
