//! The scan that takes any block: in f64, and in loops that the compiler can vectorise.

use std::hint::select_unpredictable;

use super::Totals;
use crate::tensor::Dtype;
use crate::tensor::decode::decode;

const LANES: usize = 16;
/// The elements that are decoded at a time.
const PIECE: usize = 1024;

#[inline(always)] // Into each kernel's instruction set.
pub fn scan(dtype: Dtype, block: &[u8]) -> Totals {
    let mut totals = Totals::EMPTY;
    let mut buffer = [0.0; PIECE];
    for piece in block.chunks(PIECE * dtype.size()) {
        let values = &mut buffer[..piece.len() / dtype.size()];
        decode(dtype, piece, values);
        let mut part = count_and_clean(values);
        let scale = part.scale();
        part.sum = sum(values, |it| it * scale);
        part.abs_sum = sum(values, |it| (it * scale).abs());
        part.square_sum = sum(values, |it| (it * scale) * (it * scale));
        totals = totals.merge(part);
    }
    totals
}

/// The counts and extremes. What is not finite becomes zero, so that it adds nothing to a sum.
#[inline(always)]
fn count_and_clean(values: &mut [f64]) -> Totals {
    let (above_all, below_all) = (rank(f64::INFINITY), rank(f64::NEG_INFINITY));
    let (mut least, mut greatest) = (above_all, below_all);
    let mut totals = Totals { count: values.len() as u64, ..Totals::EMPTY };
    for value in values {
        totals.nan_count += u64::from(value.is_nan());
        totals.pos_inf_count += u64::from(*value == f64::INFINITY);
        totals.neg_inf_count += u64::from(*value == f64::NEG_INFINITY);
        totals.zero_count += u64::from(*value == 0.0);
        let is_finite = value.is_finite();
        least = least.min(select_unpredictable(is_finite, rank(*value), above_all));
        greatest = greatest.max(select_unpredictable(is_finite, rank(*value), below_all));
        *value = select_unpredictable(is_finite, *value, 0.0);
    }
    Totals { min: of_rank(least), max: of_rank(greatest), ..totals }
}

/// An integer that sorts as `value` does. The compiler may reorder the comparisons of integers.
#[inline(always)]
fn rank(value: f64) -> i64 {
    flip_negative(value.to_bits().cast_signed())
}

fn of_rank(rank: i64) -> f64 {
    f64::from_bits(flip_negative(rank).cast_unsigned())
}

#[inline(always)]
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

#[inline(always)]
fn sum(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let (rows, rest) = values.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for row in rows {
        for lane in 0..LANES {
            sums[lane] += term(row[lane]);
        }
    }
    sums.into_iter().chain(rest.iter().map(|&it| term(it))).sum()
}
