//! A host that runs ahead of its device, and waits for all the queued steps when it reads a result.
//!
//! Those steps are long, but the device has been training all along, and so no time is lost.

use std::collections::HashMap;

use super::breakdown::Comparison;
use super::pool::Share;
use crate::activity::Activity;
use crate::history::Measure;

/// A line that takes less of a step may only be launching a kernel.
const MIN_WAIT_MS: f64 = 2.0;
/// How many steps on either side of a wait show whether it emptied a full queue.
const NEIGHBOURS: u64 = 3;

/// Whether slow `step` was one wait for the device, and the ordinary steps around it had none.
pub fn may_be_awaited(step: u64, comparison: &Comparison) -> bool {
    let activity = comparison.main_activity(|_| true);
    let Some(place) = comparison.place(activity) else { return false };
    let excess_ms = comparison.excess_ms(|_| true);
    let busy_ms = comparison.slow.usage().get(Measure::DeviceBusyUs) as f64 / 1e3;
    may_be_a_wait(&place.share)
        && (activity == Activity::Device || busy_ms >= excess_ms / 2.0)
        && place.share.purpose.is_none()
        && comparison.excess_at(place, activity) >= 0.8 * excess_ms
        && (has_emptied_queue(step, comparison) || !waits_in_each_step(comparison))
}

fn may_be_a_wait(it: &Share) -> bool {
    it.activity == Activity::Device || it.activity == Activity::Native && !it.is_in_framework
}

/// Launches block while the queue is full, so the steps just after it was emptied are quicker.
fn has_emptied_queue(step: u64, comparison: &Comparison) -> bool {
    let usual = |first: u64| {
        let steps = first..first.saturating_add(NEIGHBOURS);
        comparison.slow.timeline.usual(&steps, NEIGHBOURS as usize).map(|it| it.median_ms)
    };
    let sides = usual(step.saturating_sub(NEIGHBOURS)).zip(usual(step.saturating_add(1)));
    sides.is_some_and(|(before, after)| after < before / 2.0 && before - after >= MIN_WAIT_MS)
}

fn waits_in_each_step(Comparison { usual, .. }: &Comparison) -> bool {
    let mut by_place = HashMap::<_, f64>::new();
    for (share, ms) in usual.shares().filter(|it| it.0.stack.index() > 0) {
        *by_place.entry(may_be_a_wait(share).then_some(share.place)).or_default() += ms;
    }
    // Short steps are seldom sampled, so only the share of a place is known.
    let sampled_ms: f64 = by_place.values().sum();
    let waits = by_place.iter().filter(|it| it.0.is_some());
    let share = waits.map(|it| it.1 / sampled_ms).fold(0.0, f64::max);
    share >= 0.5 && share * usual.step_ms(|_| true) >= MIN_WAIT_MS
}
