//! A logged number that turns NaN.

use std::collections::{BTreeMap, BTreeSet};

use super::Run;
use crate::finding::{Cause, Finding, Kind};
use crate::history::{Event, EventKind};
use crate::words::{self, millis, number};

/// A gradient's norm is NaN in each step that a loss scale skips: many at first, and few later.
fn is_from_scaling(event: &Event) -> bool {
    event.last_step.saturating_sub(event.first_step) < if event.first_step < 20 { 20 } else { 3 }
}

pub fn rule(run: &Run) -> Vec<Finding> {
    let mut by_name: BTreeMap<&str, Vec<(u32, &Event)>> = BTreeMap::new();
    for timeline in &run.attempt.timelines {
        for event in &timeline.events {
            // A trainer logs a step's numbers once it has ended.
            let is_seen = event.first_step <= run.steps.end && event.last_step >= run.steps.start;
            if let EventKind::Nan { name } = &event.kind
                && is_seen
                && !(name.contains("grad") && is_from_scaling(event))
            {
                by_name.entry(name).or_default().push((timeline.rank(), event));
            }
        }
    }
    by_name.into_iter().filter_map(|(name, events)| finding(run, name, &events)).collect()
}

fn finding(run: &Run, name: &str, events: &[(u32, &Event)]) -> Option<Finding> {
    let first = events.iter().map(|it| it.1.first_step).min()?;
    let last = events.iter().map(|it| it.1.last_step).max()?;
    let ranks =
        BTreeSet::from_iter(events.iter().filter(|it| it.1.first_step == first).map(|it| it.0));
    let lead = run.attempt.lead();
    let time =
        |it: &Event| lead.start_of(it.last_step.saturating_add(1)) - lead.start_of(it.first_step);
    let origin = *ranks.first()?;
    let own = events.iter().filter(|it| it.0 == origin);
    let lost_ms: f64 = own.clone().map(|it| time(it.1).max(0.0)).sum();
    let later = match own.count() {
        1 if first == last => String::new(),
        1 => format!(", and stayed so to step {}. {} lost", number(last), millis(lost_ms)),
        _ => format!(", and again up to step {}", number(last)),
    };
    Some(Finding {
        kind: Kind::Nan,
        text: format!(
            "{name} turned NaN in step {} on {}{later}.",
            number(first),
            words::ranks(ranks.clone())
        ),
        ranks: Vec::from_iter(ranks),
        first_step: Some(first),
        last_step: Some(last),
        cause: Cause::Unknown,
        lost_ms,
        evidence: Default::default(),
        advice: Some(format!(
            "To find where it arises, run from before that step with `dyn-prof watch add {} --recommended`.",
            run.dir
        )),
    })
}
