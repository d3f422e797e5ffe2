//! A quick pass for the usual output: finite, unmasked and plainly right.

use super::Verdict;
use super::tolerance::MASK;
use super::tolerance::Tolerance;
use crate::tensor::Tensor;

/// Sums of their own, so that the loop is vectorised.
const LANES: usize = 4;

/// Whether `own` passes by a margin that leaves the full rules nothing to decide. If so, it fills in
/// the figures of `verdict`.
pub fn screen(
    own: &Tensor,
    reference: &Tensor,
    tolerance: &Tolerance,
    verdict: &mut Verdict,
) -> bool {
    let stats = own.real_view().stats();
    let Some(((min, max), norm)) = stats.min.zip(stats.max).zip(stats.norm) else { return false };
    if !own.dtype.is_float() || min <= MASK {
        return false;
    }
    let peak = max.max(-min);
    let floor = tolerance.floor(norm / (stats.count as f64).sqrt(), peak);

    let [mut worst, mut excess, mut gain, mut offset, mut size] = [[0.0f64; LANES]; 5];
    let mut readers = [own, reference].map(|tensor| tensor.real_view().values());
    let (mut values, mut rights) = ([0.0; 512], [0.0; 512]);
    loop {
        let count = readers[0].fill(&mut values).min(readers[1].fill(&mut rights));
        if count == 0 {
            break;
        }
        let padded = count.next_multiple_of(LANES);
        values[count..padded].fill(0.0);
        rights[count..padded].fill(0.0);
        let chunks = [&values, &rights].map(|block| block[..padded].as_chunks::<LANES>().0);
        for (values, rights) in chunks[0].iter().zip(chunks[1]) {
            for lane in 0..LANES {
                let (error, right) = (values[lane] - rights[lane], rights[lane]);
                let share = error.abs() / (tolerance.relative * right.abs() + floor);
                worst[lane] = if error.abs() > worst[lane] { error.abs() } else { worst[lane] };
                excess[lane] = if share > excess[lane] { share } else { excess[lane] };
                gain[lane] += error * 1f64.copysign(right);
                offset[lane] += error;
                size[lane] += right.abs();
            }
        }
    }

    // A NaN or an infinity on either side has made the sums so too.
    let [gain, offset, size] = [gain, offset, size].map(|lanes| lanes.iter().sum::<f64>());
    let [worst, excess] = [worst, excess].map(|lanes| lanes.into_iter().fold(0.0, f64::max));
    let is_level = |lean: f64| lean.is_finite() && lean.abs() <= tolerance.bias * size / 2.0;
    let passes = excess <= 0.9 && is_level(gain) && is_level(offset);
    if passes && size > 0.0 && peak > 0.0 {
        (verdict.max_abs_error, verdict.max_rel_error) = (worst, worst / peak);
        (verdict.of_tolerance, verdict.bias) = (excess, gain / size);
    }
    passes
}
