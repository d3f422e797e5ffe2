//! A span, boiled down to what the rules need, so that a thousand ranks fit in memory.

use super::pool::{Pool, Share};
use super::shares::{ms, shares};
use crate::activity::Setting;
use crate::history::{Measure, Span, Times, Usage};

#[derive(Debug)]
pub struct Stretch {
    pub first_step: u64,
    pub steps: u64,
    pub start_ms: f64,
    pub wall_ms: f64,
    pub is_unusual: bool,
    /// Each step's, unless it is rolled up. A number that was passed over has 0.
    pub times_ms: Box<[f32]>,
    pub typical_ms: f32,
    pub longest_ms: f32,
    /// They add up to its wall time.
    pub shares: Box<[Share]>,
    /// The figures that the shares do not stand for.
    pub usage: Usage,
}

impl Stretch {
    pub fn new(span: &Span, pool: &mut Pool, setting: Setting) -> Self {
        let [_, typical_us, longest_us] = span.times.spread().unwrap_or_default();
        let times = if let Times::Each(times) = &span.times { &times[..] } else { &[] };
        let is_kept = |&(measure, _): &(Measure, u64)| match measure {
            Measure::ThrottledUs | Measure::DeviceAllocRetries | Measure::DeviceBusyUs => true,
            Measure::DeviceClockMhz | Measure::DeviceThrottleReasons => true,
            Measure::ReadBytes | Measure::WrittenBytes | Measure::MajorFaults => span.is_unusual,
            _ => false,
        };
        Self {
            first_step: span.first_step,
            steps: span.steps,
            start_ms: ms(span.start_us),
            wall_ms: ms(span.wall_us),
            is_unusual: span.is_unusual,
            times_ms: times.iter().take(span.steps as usize).map(|&us| ms(us) as f32).collect(),
            typical_ms: ms(typical_us) as f32,
            longest_ms: ms(longest_us) as f32,
            shares: shares(span, pool, setting),
            usage: span.usage.iter().filter(is_kept).collect(),
        }
    }

    pub fn next_step(&self) -> u64 {
        self.first_step.saturating_add(self.steps)
    }
}
