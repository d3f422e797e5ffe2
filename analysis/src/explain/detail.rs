//! What is known of a slow rank beyond its activity.

use super::breakdown::Comparison;
use crate::history::{EventKind, Measure};

/// NVML's bits for a clock that is held down by heat or a fault, and not by load.
const THROTTLED: u64 = 0x8 | 0x20 | 0x40 | 0x80;

#[derive(Debug, Clone, PartialEq)]
pub enum Detail {
    Throttled,
    Writing,
    Reading,
    DeviceThrottled { mhz: u64 },
    AllocatorRetries(u64),
    Event(EventKind),
}

pub fn device_trouble(comparison: &Comparison) -> Option<Detail> {
    let (slow, usual) = (comparison.slow.usage(), comparison.usual.usage());
    // Not the lowest, since a reading also counts for the steps just before it.
    let [mhz, usual_mhz] =
        [&comparison.slow, &comparison.usual].map(|it| it.typical(Measure::DeviceClockMhz));
    let is_throttled = slow.get(Measure::DeviceThrottleReasons) & THROTTLED != 0;
    let [retries, usual_retries] = [&slow, &usual].map(|it| it.get(Measure::DeviceAllocRetries));
    let rates = (
        retries as f64 / comparison.slow.steps,
        usual_retries as f64 / comparison.usual.steps.max(1.0),
    );
    if is_throttled && (mhz as f64) < 0.9 * usual_mhz as f64 {
        return Some(Detail::DeviceThrottled { mhz });
    }
    (rates.0 >= 0.1 && rates.0 > 4.0 * rates.1).then_some(Detail::AllocatorRetries(retries))
}
