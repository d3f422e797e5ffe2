//! The quick scan, in f32 lanes. It assumes ordinary values, and checks that afterwards.

use super::Totals;
use crate::tensor::decode::power_of_two;

/// How many values a lane adds in f32 before its sum moves to f64. This bounds the rounding error.
pub const ROUND: usize = 16;
/// Below this, the squares of a block's largest values are too near the end of f32's range.
pub const LEAST_PEAK: f64 = power_of_two(-45);
/// The square of anything below this overflows. Masks are filled with one such value.
pub const LEAST_SQUARABLE: f32 = -1.8e19;

/// Why a quick scan has no result.
pub enum Odd {
    /// It met this value, which is -∞ or as good as that.
    Fill(f32),
    Other,
}

/// The totals of `count` elements that are all `fill`.
pub fn filled(fill: f32, count: u64) -> Totals {
    let (it, one) = (f64::from(fill), Totals { count: 1, ..Totals::EMPTY });
    let one = match fill {
        f32::NEG_INFINITY => Totals { neg_inf_count: 1, ..one },
        _ => Totals { min: it, max: it, sum: it, abs_sum: -it, square_sum: it * it, ..one },
    };
    one.repeated(count)
}

/// Defines `scan` for one instruction set, from that module's `LANES`, its types `Narrow` and
/// `Wide`, and its operations on them. It is a macro because a generic function cannot take its
/// target features from a parameter.
macro_rules! define_scan {
    ($(#[$features:meta])?) => {
        $(#[$features])?
        pub fn scan(dtype: Dtype, block: &[u8]) -> Totals {
            let quick = match dtype {
                Dtype::F32 => scan_narrow(block, |pair| load_f32(pair)),
                Dtype::Bf16 => scan_narrow(block, |pair| load_bf16(pair)),
                Dtype::F16 => scan_narrow(block, |pair| load_f16(pair)),
                _ => None,
            };
            match quick.unwrap_or((Totals::EMPTY, block)) {
                (totals, []) => totals,
                (totals, rest) => totals.merge(wide::scan(dtype, rest)),
            }
        }

        /// The totals of all whole pairs of vectors and the bytes after them, unless a value is odd.
        $(#[$features])?
        #[inline]
        fn scan_narrow<const PAIR: usize>(
            block: &[u8],
            load: impl Fn(&[u8; PAIR]) -> [Narrow; 2],
        ) -> Option<(Totals, &[u8])> {
            let (pairs, rest) = block.as_chunks();
            let totals = match scan_pairs::<PAIR, false>(pairs, &load, 0.0) {
                Err(narrow::Odd::Fill(fill)) => scan_pairs::<PAIR, true>(pairs, &load, fill),
                plain => plain,
            };
            Some((totals.ok()?, rest))
        }

        /// If `IS_MASK`, the elements that equal `fill` are counted, and kept out of the lanes.
        $(#[$features])?
        #[inline]
        fn scan_pairs<const PAIR: usize, const IS_MASK: bool>(
            pairs: &[[u8; PAIR]],
            load: impl Fn(&[u8; PAIR]) -> [Narrow; 2],
            fill: f32,
        ) -> Result<Totals, narrow::Odd> {
            let zero = splat(0.0);
            let (mut least, mut greatest) = (splat(f32::INFINITY), splat(f32::NEG_INFINITY));
            let (mut nonzero, mut fills) = (zero, zero);
            let [mut sum, mut abs_sum, mut square_sum] = [widen(zero); 3];
            for round in pairs.chunks(narrow::ROUND) {
                let [mut sums, mut abs_sums, mut square_sums] = [[zero; 2]; 3];
                for pair in round {
                    let mut values = load(pair);
                    greatest = max(greatest, max(values[0], values[1]));
                    if !IS_MASK {
                        least = min(least, min(values[0], values[1]));
                    }
                    for half in 0..2 {
                        if IS_MASK {
                            let is_fill = equal(values[half], splat(fill));
                            fills = count_where(is_fill, fills);
                            least = min_unless(is_fill, values[half], least);
                            values[half] = zero_where(is_fill, values[half]);
                        }
                        let magnitudes = abs(values[half]);
                        sums[half] = add(sums[half], values[half]);
                        abs_sums[half] = add(abs_sums[half], magnitudes);
                        square_sums[half] = mul_add(magnitudes, magnitudes, square_sums[half]);
                        nonzero = count_nonzero(nonzero, magnitudes);
                    }
                }
                if !IS_MASK && any_below(least, splat(narrow::LEAST_SQUARABLE)) {
                    return Err(narrow::Odd::Fill(least_lane(least)));
                }
                let carry = |wide, [a, b]: [Narrow; 2]| add_wide(wide, widen(add(a, b)));
                sum = carry(sum, sums);
                abs_sum = carry(abs_sum, abs_sums);
                square_sum = carry(square_sum, square_sums);
            }

            let fills = u64::from(total_count(fills));
            let count = (pairs.len() * 2 * LANES) as u64 - fills;
            let totals = Totals {
                count,
                zero_count: count - u64::from(total_count(nonzero)),
                min: least_lane(least).into(),
                max: greatest_lane(greatest).into(),
                sum: total(sum),
                abs_sum: total(abs_sum),
                square_sum: total(square_sum),
                ..Totals::EMPTY
            };
            // A NaN, an infinity and an overflow all show in the sum of squares.
            let is_sound = totals.square_sum.is_finite()
                && (totals.peak() >= narrow::LEAST_PEAK || totals.zero_count == count);
            match (is_sound, IS_MASK) {
                (true, true) => Ok(totals.merge(narrow::filled(fill, fills))),
                (true, false) => Ok(totals),
                (false, _) => Err(narrow::Odd::Other),
            }
        }
    };
}

pub(super) use define_scan;
