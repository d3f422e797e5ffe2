//! What `dyn_prof.tensor_stats` returns.

use dyn_prof_analysis::tensor::{Facts, Stats};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::{Batch, Measure, TensorHandle};
use crate::interrupt;

/// `TensorStats` of `_stats.py`.
#[derive(IntoPyObject)]
pub struct TensorStats {
    dtype: String,
    shape: Vec<usize>,
    count: Option<u64>,
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    abs_mean: Option<f64>,
    norm: Option<f64>,
    nan_count: Option<u64>,
    inf_count: Option<u64>,
    pos_inf_count: Option<u64>,
    neg_inf_count: Option<u64>,
    zero_count: Option<u64>,
    note: Option<String>,
}

impl TensorStats {
    fn new(facts: Facts, stats: Option<Stats>) -> Self {
        let Stats { min, max, mean, abs_mean, norm, .. } = stats.unwrap_or_default();
        Self {
            dtype: facts.dtype.into_owned(),
            shape: facts.shape,
            count: stats.map(|it| it.count),
            min,
            max,
            mean,
            abs_mean,
            norm,
            nan_count: stats.map(|it| it.nan_count),
            inf_count: stats.map(|it| it.inf_count()),
            pos_inf_count: stats.map(|it| it.pos_inf_count),
            neg_inf_count: stats.map(|it| it.neg_inf_count),
            zero_count: stats.map(|it| it.zero_count),
            note: facts.note.or_else(|| stats.is_none().then(|| "it could not be read".to_owned())),
        }
    }
}

#[pyfunction]
pub fn measure_tensors(
    py: Python<'_>,
    tensors: Vec<Bound<'_, PyAny>>,
) -> PyResult<Vec<TensorStats>> {
    let mut batch = Batch::default();
    let mut measured = Vec::new();
    for tensor in tensors {
        let Some(handle) = interrupt::after(TensorHandle::of(&tensor))? else {
            let kind = tensor.get_type().name()?;
            return Err(PyTypeError::new_err(format!("expected a torch.Tensor, not {kind}")));
        };
        measured.push((handle.measure(&mut batch), handle.facts));
    }
    let fetched = batch.fetch(py);
    let finish = |(measure, facts)| match measure {
        Measure::Now(stats) => TensorStats::new(facts, Some(stats)),
        Measure::Later(index) => TensorStats::new(facts, fetched.get(index).copied().flatten()),
        Measure::Unseen => TensorStats::new(facts, None),
    };
    interrupt::after(measured.into_iter().map(finish).collect())
}
