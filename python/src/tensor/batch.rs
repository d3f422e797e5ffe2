//! Statistics that devices are still working on.

use dyn_prof_analysis::tensor::{Stats, Totals};
use pyo3::intern;
use pyo3::prelude::*;

use super::torch::Torch;

/// The totals of one chunk of a tensor, as `_reduce_chunk` in `tensors.py` lists them.
type Row = [f64; 11];

/// The reductions that have been queued since the last fetch. Each keeps a few numbers on its device.
#[derive(Default)]
pub struct Batch(Vec<Py<PyAny>>);

impl Batch {
    pub(super) fn reduce(&mut self, torch: &Torch, values: &Bound<'_, PyAny>) -> Option<usize> {
        self.0.push(torch.call(intern!(values.py(), "reduce"), values)?.unbind());
        Some(self.0.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Whether this thread may wait for a device now: not while it captures a CUDA graph.
    pub fn can_fetch(py: Python<'_>) -> bool {
        let answer =
            Torch::imported(py).and_then(|it| it.call(intern!(py, "can_fetch"), py.None()));
        answer.is_some_and(|it| it.is_truthy().unwrap_or(false))
    }

    /// Waits for them all, with one copy from each device, and empties the batch.
    ///
    /// Unless it [`can_fetch`](Self::can_fetch), they are all lost.
    pub fn fetch(&mut self, py: Python<'_>) -> Vec<Option<Stats>> {
        let pending = std::mem::take(&mut self.0);
        if pending.is_empty() {
            return Vec::new();
        }
        let fetched = Torch::imported(py)
            .filter(|_| Self::can_fetch(py))
            .and_then(|torch| torch.call(intern!(py, "fetch"), &pending))
            .and_then(|tensors| tensors.extract::<Vec<Vec<Row>>>().ok());
        match fetched {
            Some(tensors) => tensors.into_iter().map(|rows| Some(stats_of(rows))).collect(),
            None => vec![None; pending.len()],
        }
    }
}

fn stats_of(rows: Vec<Row>) -> Stats {
    rows.into_iter().map(totals_of).fold(Totals::EMPTY, Totals::merge).stats()
}

fn totals_of(row: Row) -> Totals {
    let [counts @ .., min, max, scale, sum, abs_sum, square_sum] = row;
    let [count, nan_count, pos_inf_count, neg_inf_count, zero_count] = counts.map(|it| it as u64);
    let counts =
        Totals { count, nan_count, pos_inf_count, neg_inf_count, zero_count, ..Totals::EMPTY };
    Totals { min, max, sum, abs_sum, square_sum, ..counts }.summed_at(scale)
}
