//! When the recorder takes its next sample, so that it keeps to its share of a core.

/// The share of a core for ordinary steps.
const SHARE: f64 = 0.0022;
/// What is saved up for long steps, as a share of a core, and the most that is saved.
const EXTRA_SHARE: f64 = 0.001;
const MAX_SAVED_US: f64 = 100_000.0;

const MIN_INTERVAL_US: f64 = 40_000.0;
/// However dear a sample is, a step of this length gets one.
const MAX_INTERVAL_US: f64 = 200_000.0;
/// Long steps are sampled less often than that, so that each takes the same room.
const SAMPLES_PER_STEP: f64 = 4.0;
const MAX_SPARSE_INTERVAL_US: f64 = 1_000_000.0;
/// An unusual step is sampled each time that it has grown by this share.
const GROWTH: f64 = 1.0 / 16.0;
const MIN_DENSE_INTERVAL_US: f64 = 8_000.0;

pub struct Pace {
    /// What a sample has lately cost, in CPU time.
    cost_us: f64,
    saved_us: f64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { cost_us: MIN_INTERVAL_US * SHARE, saved_us: MAX_SAVED_US }
    }
}

impl Pace {
    /// Takes the cost of the last sample, and gives the time until the next. `overdue_us` is the
    /// length so far of a step that is unusual, and `random` keeps samples out of step with the job.
    pub fn interval_us(
        &mut self,
        cost_us: u64,
        usual_step_us: u64,
        overdue_us: Option<u64>,
        random: u8,
    ) -> u64 {
        self.cost_us += (cost_us as f64 - self.cost_us) / 32.0;
        let affordable = (self.cost_us / SHARE).clamp(MIN_INTERVAL_US, MAX_INTERVAL_US);
        let sparse = (usual_step_us as f64 / SAMPLES_PER_STEP).min(MAX_SPARSE_INTERVAL_US);
        let ordinary = affordable.max(sparse);
        let dense = overdue_us.filter(|_| self.saved_us > 0.0);
        let interval = dense
            .map_or(ordinary, |us| (us as f64 * GROWTH).clamp(MIN_DENSE_INTERVAL_US, ordinary));
        let earned = interval * (SHARE + EXTRA_SHARE) - cost_us as f64;
        self.saved_us = (self.saved_us + earned).clamp(-MAX_SAVED_US, MAX_SAVED_US);
        (interval * (0.75 + f64::from(random) / 512.0)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a core that samples of `cost_us` take over a long time.
    fn share(cost_us: u64, overdue_us: Option<u64>) -> f64 {
        let mut pace = Pace::default();
        let mut next = |random| pace.interval_us(cost_us, 10_000, overdue_us, random);
        let total: u64 = (0..100_000).map(|it| next(it as u8)).sum();
        (cost_us * 100_000) as f64 / total as f64
    }

    #[test]
    fn dearer_samples_are_fewer() {
        for cost_us in [100, 200, 400] {
            assert!((share(cost_us, None) / SHARE - 1.0).abs() < 0.02, "{cost_us}");
        }
    }

    #[test]
    fn a_long_step_is_sampled_densely_but_endless_ones_keep_to_the_budget() {
        assert_eq!(Pace::default().interval_us(100, 10_000, Some(160_000), 128), 10_000);
        assert!(share(200, Some(50_000)) < (SHARE + EXTRA_SHARE) * 1.05);
    }

    #[test]
    fn slow_jobs_get_a_few_samples_in_each_step() {
        assert_eq!(Pace::default().interval_us(100, 2_000_000, None, 128), 500_000);
    }
}
