//! The scan that takes any block: in f64, and written so that the compiler can vectorise it.

use super::Totals;
use crate::tensor::Dtype;
use crate::tensor::decode::decode;

const LANES: usize = 8;
/// The elements that are decoded at a time.
const PIECE: usize = 512;

#[inline(always)] // Into each kernel's instruction set.
pub fn scan(dtype: Dtype, block: &[u8]) -> Totals {
    let mut totals = Totals::EMPTY;
    for piece in block.chunks(PIECE * dtype.size()) {
        // The last lanes are padded with NaN, which changes nothing but its own count.
        let mut values = [f64::NAN; PIECE];
        let len = piece.len() / dtype.size();
        decode(dtype, piece, &mut values);
        let rows = &values.as_chunks().0[..len.div_ceil(LANES)];

        let mut part = sum(rows, 1.0);
        if part.scale() != 1.0 && part.peak() != 0.0 {
            part = sum(rows, part.scale());
        }
        part.nan_count -= part.count - len as u64;
        part.count = len as u64;
        totals = totals.merge(part);
    }
    totals
}

#[inline(always)]
fn sum(rows: &[[f64; LANES]], scale: f64) -> Totals {
    let (mut mins, mut maxes) = ([f64::INFINITY; LANES], [f64::NEG_INFINITY; LANES]);
    let [mut sums, mut abs_sums, mut square_sums] = [[0.0; LANES]; 3];
    for row in rows {
        for (lane, &value) in row.iter().enumerate() {
            let finite_or = |other| if value.abs() < f64::INFINITY { value } else { other };
            let (low, high) = (finite_or(f64::INFINITY), finite_or(f64::NEG_INFINITY));
            mins[lane] = if low < mins[lane] { low } else { mins[lane] };
            maxes[lane] = if high > maxes[lane] { high } else { maxes[lane] };
            let scaled = finite_or(0.0) * scale;
            sums[lane] += scaled;
            abs_sums[lane] += scaled.abs();
            square_sums[lane] += scaled * scaled;
        }
    }
    let mut totals = Totals {
        count: (rows.len() * LANES) as u64,
        min: mins.into_iter().fold(f64::INFINITY, f64::min),
        max: maxes.into_iter().fold(f64::NEG_INFINITY, f64::max),
        sum: sums.iter().sum(),
        abs_sum: abs_sums.iter().sum(),
        square_sum: square_sums.iter().sum(),
        ..Totals::EMPTY
    };
    for &value in rows.as_flattened() {
        totals.nan_count += u64::from(value.is_nan());
        totals.pos_inf_count += u64::from(value == f64::INFINITY);
        totals.neg_inf_count += u64::from(value == f64::NEG_INFINITY);
        totals.zero_count += u64::from(value == 0.0);
    }
    totals
}
