//! Allocations that failed, whether or not the job caught the error, and what a death adds to that.

use std::collections::{BTreeMap, BTreeSet};

use super::end::How;
use super::memory::{self, Point};
use super::timeline::Timeline;
use super::{Run, wording};
use crate::finding::{Cause, Evidence, Finding, Kind};
use crate::history::{EventKind, Shortage};
use crate::words::{bytes, number};

const CURVE_POINTS: usize = 48;

/// Repeats at one line are one finding. A failure that ended its rank is told with that death.
pub fn rule(run: &Run) -> Vec<Finding> {
    let mut by_line = BTreeMap::<_, Vec<_>>::new();
    for &timeline in &run.attempt.timelines {
        let mut all = Vec::from_iter(timeline.shortages());
        all.pop_if(|_| timeline.fatal_shortage().is_some());
        for (step, shortage) in
            all.into_iter().filter(|it| (run.steps.start..=run.steps.end).contains(&it.0))
        {
            let key = (shortage.reserved_bytes.is_some(), shortage.frames.first());
            by_line.entry(key).or_default().push((step, timeline, shortage));
        }
    }
    by_line.into_values().filter_map(|failures| finding(&failures, run.dir)).collect()
}

fn finding(failures: &[(u64, &Timeline, &Shortage)], dir: &str) -> Option<Finding> {
    let &(step, timeline, shortage) = failures.iter().min_by_key(|it| it.0)?;
    let ranks = BTreeSet::from_iter(failures.iter().map(|it| it.1.rank()));
    let who = wording::who(&ranks, Some(&timeline.identity.host));
    let at = shortage.frames.first().map(|it| format!(" in {}", it.brief())).unwrap_or_default();
    let mut text =
        format!("{who} ran out of memory in step {}{at}. {}", number(step), told(shortage));
    if failures.len() > ranks.len() {
        text += &format!(" That was noted {} times.", failures.len());
    }
    Some(Finding {
        kind: Kind::OutOfMemory,
        ranks: ranks.into_iter().collect(),
        first_step: Some(step),
        last_step: failures.iter().map(|it| it.0).max(),
        cause: Cause::Memory,
        lost_ms: 0.0,
        text,
        evidence: Evidence { frames: shortage.frames.clone(), ..evidence(shortage) },
        advice: Some(advice(Some(shortage), dir)),
    })
}

/// Adds what is known of the memory of a rank that has died for want of it, or was killed.
pub fn add_to_death(finding: &mut Finding, timeline: &Timeline, dir: &str) {
    let shortage = timeline.fatal_shortage();
    if let Some(shortage) = shortage {
        finding.text += &format!(" {}", told(shortage));
        finding.evidence.figures.extend(evidence(shortage).figures);
    }
    if finding.cause == Cause::Memory {
        finding.advice = Some(advice(shortage, dir));
    } else if timeline.end().how != How::Unknown {
        return;
    }
    let (whose, level): (_, fn(&Point) -> u64) = match shortage.and_then(|it| it.reserved_bytes) {
        Some(_) => ("device memory", |it| it.device),
        None => ("memory", Point::on_host),
    };
    let points = &timeline.memory;
    finding.text.extend(memory::course(points, level).map(|it| format!(" Its {whose} was {it}.")));
    let room = points.last().and_then(Point::room).filter(|_| shortage.is_none());
    finding
        .text
        .extend(room.map(|(room, whose)| format!(" The {whose} then had {} left.", bytes(room))));
    finding.evidence.memory = memory::curve(points, CURVE_POINTS, level);
}

impl Timeline {
    /// Each with its step, in order.
    fn shortages(&self) -> impl Iterator<Item = (u64, &Shortage)> {
        self.events.iter().filter_map(|event| match &event.kind {
            EventKind::OutOfMemory(shortage) => Some((event.last_step, &**shortage)),
            _ => None,
        })
    }

    fn fatal_shortage(&self) -> Option<&Shortage> {
        let (step, shortage) = self.shortages().last()?;
        let has_raised = self.end().how == How::Exception && self.cause_of_death() == Cause::Memory;
        (has_raised && step >= self.last_step.step).then_some(shortage)
    }
}

fn told(it: &Shortage) -> String {
    let (asked, held) = (bytes(it.asked_bytes), bytes(it.held_bytes));
    let free = it.free_bytes.map(|it| format!(", and {} was free", bytes(it))).unwrap_or_default();
    match it.reserved_bytes.map(bytes) {
        Some(reserved) => format!(
            "It asked for {asked} on its device, where the allocator had {held} in use of {reserved} \
             reserved{free}."
        ),
        None => format!("It asked for {asked} while it held {held}{free}."),
    }
}

fn evidence(it: &Shortage) -> Evidence {
    let figures = [
        ("asked_bytes", Some(it.asked_bytes)),
        ("held_bytes", Some(it.held_bytes)),
        ("reserved_bytes", it.reserved_bytes),
        ("free_bytes", it.free_bytes),
    ];
    let figures = figures.into_iter().filter_map(|(name, it)| Some((name.to_owned(), it? as f64)));
    Evidence { figures: figures.collect(), ..Evidence::default() }
}

fn advice(shortage: Option<&Shortage>, dir: &str) -> String {
    let is_fragmented =
        |it: &Shortage| it.reserved_bytes > Some(it.held_bytes.saturating_add(it.asked_bytes));
    if shortage.is_some_and(is_fragmented) {
        return "That much was reserved and unused, but in pieces; try \
                PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
            .to_owned();
    }
    format!(
        "While the job runs, `dyn-prof memory {dir}` shows what fills its memory and what stays behind."
    )
}
