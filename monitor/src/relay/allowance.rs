//! How often something may be done. Pure.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::host_instant::HostInstant;

#[derive(Default, Serialize, Deserialize)]
pub struct Allowance {
    /// When all that has been taken will have been earned.
    earned_at: Option<HostInstant>,
}

impl Allowance {
    /// Allows `burst` at once, and one more for each `interval` after that.
    pub fn take(&mut self, burst: u32, interval: Duration, now: HostInstant) -> bool {
        let earned_at = self.earned_at.map_or(now, |at| at.max(now)) + interval;
        let is_allowed = earned_at - now <= interval * burst;
        if is_allowed {
            self.earned_at = Some(earned_at);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_a_steady_rate() {
        let (start, mut allowance) = (HostInstant::now(), Allowance::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let taken = [0, 0, 0, 9, 10, 10, 900, 900, 900]
            .map(|seconds| allowance.take(2, Duration::from_secs(10), at(seconds)));
        assert_eq!(taken, [true, true, false, false, true, false, true, true, false]);
    }
}
