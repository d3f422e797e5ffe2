//! The quick scan, in f32 lanes. It assumes ordinary values, and checks that afterwards.

use crate::tensor::decode::power_of_two;

/// How many values a lane adds in f32 before its sum moves to f64. This bounds the rounding error.
pub const ROUND: usize = 16;
/// Below this, the squares of a block's largest values are too near the end of f32's range.
pub const LEAST_PEAK: f64 = power_of_two(-45);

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
            let zero = splat(0.0);
            let (mut least, mut greatest) = (splat(f32::INFINITY), splat(f32::NEG_INFINITY));
            let mut nonzero = zero;
            let [mut sum, mut abs_sum, mut square_sum] = [widen(zero); 3];
            for round in pairs.chunks(narrow::ROUND) {
                let [mut sums, mut abs_sums, mut square_sums] = [[zero; 2]; 3];
                for pair in round {
                    let values = load(pair);
                    least = min(least, min(values[0], values[1]));
                    greatest = max(greatest, max(values[0], values[1]));
                    for half in 0..2 {
                        let magnitudes = abs(values[half]);
                        sums[half] = add(sums[half], values[half]);
                        abs_sums[half] = add(abs_sums[half], magnitudes);
                        square_sums[half] = mul_add(magnitudes, magnitudes, square_sums[half]);
                        nonzero = count_nonzero(nonzero, magnitudes);
                    }
                }
                let carry = |wide, [a, b]: [Narrow; 2]| add_wide(wide, widen(add(a, b)));
                sum = carry(sum, sums);
                abs_sum = carry(abs_sum, abs_sums);
                square_sum = carry(square_sum, square_sums);
            }

            let count = (pairs.len() * 2 * LANES) as u64;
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
            is_sound.then_some((totals, rest))
        }
    };
}

pub(super) use define_scan;
