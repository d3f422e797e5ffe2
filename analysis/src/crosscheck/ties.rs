//! Among equal values, an operator that ranks them may give the index of any.

use super::{Argument, Call};
use crate::tensor::{Dtype, Tensor, walk_together};

/// Those that return values and their indices, each with the place of its argument `dim`.
const RANKING: [(&str, usize); 6] =
    [("sort", 1), ("mode", 1), ("median", 1), ("nanmedian", 1), ("topk", 2), ("kthvalue", 2)];

/// Gives the reference's indices the job's own choice, wherever both point to equal values.
pub fn resolve(call: &Call, reference: &mut [Option<Tensor>]) -> Option<()> {
    let (input, dim) = ranked(call)?;
    let (own, theirs) = (call.outputs().nth(1)??, reference.get_mut(1)?.as_mut()?);
    let are_indices = [own.dtype, theirs.dtype] == [Dtype::I64; 2] && own.shape == theirs.shape;
    if !are_indices || own == theirs {
        return None;
    }
    let mut values = Vec::new();
    walk_together([input.real_view()], |[value]| values.push(value));
    let (length, inner) = (input.shape[dim], input.shape[dim + 1..].iter().product::<usize>());
    let in_block = own.view().len().checked_div(input.shape[..dim].iter().product())?;
    let pairs = own.bytes.as_chunks().0.iter().zip(theirs.bytes.as_chunks_mut().0);
    for (at, (own, theirs)) in pairs.enumerate() {
        let value = |index: [u8; 8]| {
            let index =
                usize::try_from(i64::from_le_bytes(index)).ok().filter(|&it| it < length)?;
            values
                .get((at.checked_div(in_block)? * length + index) * inner + at.checked_rem(inner)?)
        };
        if value(*own).zip(value(*theirs)).is_some_and(|(a, b)| a == b) {
            *theirs = *own;
        }
    }
    Some(())
}

/// The tensor that `call` ranks, and along which dimension.
fn ranked(call: &Call) -> Option<(&Tensor, usize)> {
    let signature = &call.signature;
    let (name, _) = signature.op.strip_prefix("aten.")?.split_once('.')?;
    let &(_, place) = RANKING.iter().find(|it| it.0 == name)?;
    let Argument::Tensor { index, .. } = signature.args.first()? else { return None };
    let input = call.tensors.get(*index)?;
    let keyword = |key: &str| signature.kwargs.iter().find(|it| it.0 == key).map(|it| &it.1);
    let dim = match signature.args.get(place).or(keyword("dim")) {
        Some(&Argument::Int(dim)) => dim,
        _ => -1,
    };
    let dim = dim.checked_rem_euclid(input.shape.len() as i64)? as usize;
    // A stable sort has only one right order.
    (keyword("stable") != Some(&Argument::Bool(true))).then_some((input, dim))
}
