//! An `Instant` that another process of the same host can read.

use std::ops::{Add, Sub};
use std::time::Duration;

use dyn_prof_os::host;
use serde::{Deserialize, Serialize};

/// Nanoseconds on the host's monotonic clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostInstant(u64);

impl HostInstant {
    pub fn now() -> Self {
        Self(host::now_ns())
    }

    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

impl Add<Duration> for HostInstant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for HostInstant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
