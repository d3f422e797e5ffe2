//! Among equal values, an operator that ranks them may give the index of any.

use super::{Argument, Call};
use crate::tensor::{Dtype, Tensor, walk_together};

/// Those whose last output is indices, each with the place of its argument `dim`.
const RANKING: [(&str, usize); 7] = [
    ("sort", 1),
    ("argsort", 1),
    ("mode", 1),
    ("median", 1),
    ("nanmedian", 1),
    ("topk", 2),
    ("kthvalue", 2),
];

/// Gives the reference the job's own indices, if they pick equal values and no element twice.
pub fn resolve(call: &Call, reference: &mut [Option<Tensor>]) {
    let last = call.outputs().last().flatten().zip(reference.last_mut().and_then(Option::as_mut));
    let Some(((input, dim), (own, theirs))) = ranked(call).zip(last) else { return };
    if own == theirs || own.shape != theirs.shape {
        return;
    }
    let mut values = Vec::new();
    walk_together([input.real_view()], |[value]| values.push(value));
    let picked = |indices| picked(&values, &input.shape, dim, indices);
    if picked(own).is_some_and(|it| Some(it) == picked(theirs)) {
        *theirs = own.clone();
    }
}

/// The tensor that `call` ranks, and along which dimension.
fn ranked(call: &Call) -> Option<(&Tensor, usize)> {
    let (signature, input) = (&call.signature, call.operands().next()?);
    let &(_, place) = RANKING.iter().find(|it| Some(it.0) == signature.aten_name())?;
    let keyword = |key: &str| signature.kwargs.iter().find(|it| it.0 == key).map(|it| &it.1);
    let dim = match signature.args.get(place).or(keyword("dim")) {
        Some(&Argument::Int(dim)) => dim,
        _ => -1,
    };
    let dim = dim.checked_rem_euclid(input.shape.len() as i64)? as usize;
    // A stable sort has only one right order.
    (keyword("stable") != Some(&Argument::Bool(true))).then_some((input, dim))
}

/// The `values` that `indices` point to, unless one is out of range or repeated.
fn picked(values: &[f64], shape: &[usize], dim: usize, indices: &Tensor) -> Option<Vec<f64>> {
    if indices.dtype != Dtype::I64 || values.is_empty() {
        return None;
    }
    let (length, inner) = (shape[dim], shape[dim + 1..].iter().product::<usize>());
    let in_block = indices.view().len() / shape[..dim].iter().product::<usize>();
    let mut left = Vec::from_iter(values.iter().copied().map(Some));
    let indices = indices.bytes.as_chunks().0.iter().map(|&it| i64::from_le_bytes(it));
    Option::from_iter(indices.enumerate().map(|(at, index)| {
        let index = usize::try_from(index).ok().filter(|&it| it < length)?;
        left.get_mut((at.checked_div(in_block)? * length + index) * inner + at % inner)?.take()
    }))
}
