//! One rank's step times, watched for a run of slow ones.

use std::collections::VecDeque;
use std::time::Duration;

/// How many steps make the median.
const BASELINE: usize = 64;
/// Steps before there are this many are start-up.
pub const START_UP: usize = 20;
/// A busy host's scheduler alone can add less than this to a step.
const JITTER: Duration = Duration::from_millis(5);

#[derive(Debug, Default)]
pub struct SlowSteps {
    usual: VecDeque<Duration>,
    /// Kept out of the median until the run is over, so that a long `count` does not move it.
    slow: Vec<Duration>,
    /// Whether the present run has been reported, which happens once however long it is.
    is_reported: bool,
}

impl SlowSteps {
    /// Takes a step that cannot fire anything. It ends a run.
    pub fn learn(&mut self, time: Duration) {
        self.usual.extend(self.slow.drain(..).chain([time]));
        self.usual.drain(..self.usual.len().saturating_sub(BASELINE));
    }

    /// Whether a run has begun, and is not long enough yet.
    pub fn is_in_run(&self) -> bool {
        !self.slow.is_empty()
    }

    /// Forgets the present run, since something of ours has disturbed the job.
    pub fn interrupt(&mut self) {
        self.slow.clear();
    }

    /// Takes a step. If it completes a run, returns the times that led up to that.
    pub fn judge(&mut self, time: Duration, factor: f64, count: usize) -> Option<Vec<Duration>> {
        if !self.is_slow(time, factor) {
            self.is_reported = false;
            self.learn(time);
            return None;
        }
        if self.is_reported {
            // If the job stays this slow, that becomes its usual speed.
            self.learn(time);
            return None;
        }
        if self.slow.len() + 1 < count {
            self.slow.push(time);
            return None;
        }
        let before = self.usual.iter().skip(self.usual.len() - START_UP);
        let times = before.chain(&self.slow).copied().chain([time]).collect();
        self.is_reported = true;
        self.learn(time);
        Some(times)
    }

    /// It is slow beside the median if it is beside half of the usual steps, which needs no sorting.
    fn is_slow(&self, time: Duration, factor: f64) -> bool {
        let limit = time.div_f64(factor).min(time.saturating_sub(JITTER));
        let shorter = self.usual.iter().filter(|&&usual| usual <= limit);
        self.usual.len() >= START_UP && shorter.count() * 2 >= self.usual.len()
    }
}
