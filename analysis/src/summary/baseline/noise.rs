//! How long a run's step takes, and how far off that may be.
//!
//! Neighbouring steps are slow together, since whatever disturbs a machine lasts a while. So the
//! noise is taken from how stretches of the run differ, and not from how single steps do.

use super::Run;
use crate::summary::median;

pub const MIN_STEPS: usize = 5;
const STRETCHES: usize = 8;
/// The standard deviation of normal noise, in median absolute deviations.
const DEVIATIONS: f64 = 1.4826;
/// About Student's t for 95% with that many stretches, times the median's own loss of precision.
const ERRORS: f64 = 3.0;

pub struct Estimate {
    pub ms: f64,
    /// `None` with too few steps.
    pub noise_ms: Option<f64>,
}

impl Estimate {
    pub fn of(run: &Run) -> Option<Self> {
        let steps = Vec::from_iter(run.step_ms.values().copied());
        let ms = median(steps.iter().copied()).filter(|it| *it > 0.0)?;
        let count = STRETCHES.min(steps.len());
        let stretch =
            |index: usize| &steps[index * steps.len() / count..(index + 1) * steps.len() / count];
        let medians = (0..count).filter_map(|index| median(stretch(index).iter().copied()));
        let deviation = DEVIATIONS * median(medians.map(|it| (it - ms).abs()))?;
        let noise_ms = ERRORS * deviation / (count as f64).sqrt();
        Some(Self { ms, noise_ms: (steps.len() >= MIN_STEPS).then_some(noise_ms) })
    }
}
