//! A host that runs ahead of its device, and waits for all the queued steps when it reads a result.
//!
//! Those steps are long, but the device has been training all along, and so no time is lost.

use std::collections::BTreeMap;

use super::breakdown::Comparison;
use super::slow_steps::Incident;
use crate::activity::Activity;
use crate::history::Measure;
use crate::statistics::median;

/// Fewer such waits at one line may be anything that the device took long over.
const MIN_WAITS: usize = 3;
/// Work on the host in their place would leave the GPU idle for more of the time.
const MAX_IDLE: f64 = 0.1;

/// Whether a slow step was one wait for the device, at a line where ordinary steps do not wait.
pub fn may_be_worked_off(step: &Comparison) -> bool {
    let activity = step.main_activity(|_| true);
    let Some(place) = step.place(activity) else { return false };
    let share = place.share;
    let idle_ms = step.usual.usage().get(Measure::DeviceIdleUs) as f64 / 1e3;
    let is_kept_busy = || {
        let has_readings = step.slow.usage().get(Measure::DeviceClockMhz) > 0;
        has_readings && idle_ms <= MAX_IDLE * step.usual.total_ms(|_| true)
    };
    let is_wait = match activity {
        Activity::Device => true,
        Activity::Native => !share.is_in_framework && is_kept_busy(),
        _ => false,
    };
    let usual_ms: f64 =
        step.usual.shares().filter(|it| it.0.place == share.place).map(|it| it.1).sum();
    is_wait
        && share.purpose.is_none()
        && usual_ms <= 0.05 * step.usual.total_ms(|_| true)
        && step.excess_at(place, activity) >= 0.8 * step.excess_ms(|_| true)
}

/// Leaves out the waits that come back at one line, but for those far longer than the rest.
pub fn leave_out(incidents: &mut Vec<Incident>) {
    let line = |it: &Incident| {
        let place =
            it.verdict.place.as_ref().filter(|_| {
                it.verdict.activity == Activity::Device && it.verdict.ranks.is_empty()
            })?;
        Some((place.file.clone(), place.line))
    };
    let mut waits_ms = BTreeMap::<_, Vec<f64>>::new();
    for (line, incident) in
        incidents.iter().filter(|it| it.may_be_backlog).filter_map(|it| Some((line(it)?, it)))
    {
        waits_ms.entry(line).or_default().push(incident.slow.ms);
    }
    let repeated = waits_ms.into_iter().filter(|it| it.1.len() >= MIN_WAITS);
    let usual_ms = BTreeMap::from_iter(repeated.filter_map(|(line, ms)| Some((line, median(ms)?))));
    incidents.retain(|it| {
        line(it).and_then(|it| usual_ms.get(&it)).is_none_or(|ms| it.slow.ms > 1.5 * ms)
    });
}
