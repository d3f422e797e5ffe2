//! One rank's step times, watched for a run of slow ones.

use std::collections::VecDeque;
use std::time::Duration;

use dyn_prof_protocol::status::median;

/// How many steps make the median.
const BASELINE: usize = 64;
/// Steps before there are this many are start-up.
const START_UP: usize = 20;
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

    /// Forgets the present run, since something of ours has disturbed the job.
    pub fn interrupt(&mut self) {
        self.slow.clear();
    }

    /// Takes a step. If it completes a run, returns the times that led up to that.
    pub fn judge(&mut self, time: Duration, factor: f64, count: usize) -> Option<Vec<Duration>> {
        let is_slow = |usual: Duration| {
            time.as_secs_f64() >= usual.as_secs_f64() * factor
                && time >= usual.saturating_add(JITTER)
        };
        if self.usual.len() < START_UP
            || time < JITTER
            || !median(self.usual.clone().into()).is_some_and(is_slow)
        {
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
}
