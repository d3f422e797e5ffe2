//! How long a run's step takes, and how far off that may be.
//!
//! Neighbouring steps are slow together, since whatever disturbs a machine lasts a while. So the
//! noise is taken from how stretches of the run differ, and not from how single steps do.

use super::Run;
use crate::statistics::median;

pub const MIN_STEPS: usize = 5;
const STRETCHES: usize = 8;
/// No step counts for more than this quantile does.
const CEILING: f64 = 0.85;
/// The standard deviation of normal noise, in median absolute deviations.
const DEVIATIONS: f64 = 1.4826;
/// Student's t for 95% on one side, with that many stretches, times the median's loss of precision.
const ERRORS: f64 = 2.25;
/// By what share of the noise a growth must pass the limit: about 90% on one side.
pub const MARGIN: f64 = 0.75;

pub struct Estimate {
    pub ms: f64,
    /// `None` with too few steps.
    pub noise_ms: Option<f64>,
}

impl Estimate {
    pub fn of(run: &Run) -> Option<Self> {
        let steps = Vec::from_iter(run.step_ms.values().copied());
        // A hiccup must not count, but every other step of a GAN must.
        let mut sorted = steps.clone();
        sorted.sort_by(f64::total_cmp);
        let most = sorted[(steps.len().checked_sub(1)? as f64 * CEILING) as usize];
        let count = STRETCHES.min(steps.len());
        let means = Vec::from_iter((0..count).map(|index| {
            let stretch = &steps[index * steps.len() / count..(index + 1) * steps.len() / count];
            stretch.iter().map(|it| it.min(most)).sum::<f64>() / stretch.len() as f64
        }));
        let ms = median(means.iter().copied()).filter(|it| *it > 0.0)?;
        let deviation = DEVIATIONS * median(means.iter().map(|it| (it - ms).abs()))?;
        let noise_ms = ERRORS * deviation / (count as f64).sqrt();
        Some(Self { ms, noise_ms: (steps.len() >= MIN_STEPS).then_some(noise_ms) })
    }
}
