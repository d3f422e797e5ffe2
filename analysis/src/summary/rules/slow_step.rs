//! Steps that are far above the rest.

use std::collections::BTreeMap;

use super::{Capture, wording};
use crate::finding::{Cause, Finding, Frame, Kind};
use crate::summary::model::{Rank, Spike, Step};
use crate::words::{self, millis};
use crate::work::Work;

const MIN_STEPS: usize = 3;
const MIN_RATIO: f64 = 2.0;
/// A busy host can take a core away for less than this.
const MIN_EXTRA_MS: f64 = 100.0;

/// One step on one rank.
struct Slow<'a> {
    rank: &'a Rank,
    step: &'a Step,
    usual_ms: f64,
    /// Whether the time was its own, and no wait for other ranks.
    is_at_fault: bool,
    waits_for_data: bool,
    spike: Option<&'a Spike>,
}

/// Repeats of one cause are one finding.
pub fn rule(capture: &Capture) -> Vec<Finding> {
    let mut by_step = BTreeMap::<_, Vec<_>>::new();
    for slow in capture.ranks.iter().flat_map(slow_steps) {
        by_step.entry(slow.step.step).or_default().push(slow);
    }
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for mut ranks in by_step.into_values() {
        if ranks.iter().any(|it| it.is_at_fault) {
            ranks.retain(|it| it.is_at_fault);
        }
        by_cause.entry(ranks[0].cause()).or_default().push(ranks);
    }
    by_cause.into_values().filter_map(|steps| finding(&steps, capture.ranks.len() > 1)).collect()
}

fn slow_steps(rank: &Rank) -> impl Iterator<Item = Slow<'_>> {
    let usual_ms = rank.typical(|it| it.ms).filter(|_| rank.steps.len() >= MIN_STEPS);
    let usual_wait_ms = rank.typical(|it| it.breakdown.communication_ms).unwrap_or(0.0);
    let usual_data_ms = rank.typical(|it| it.breakdown.data_ms).unwrap_or(0.0);
    rank.steps.iter().enumerate().filter_map(move |(index, step)| {
        let (usual_ms, extra_ms) = usual_ms.map(|it| (it, step.ms - it))?;
        if step.ms < MIN_RATIO * usual_ms || extra_ms < MIN_EXTRA_MS {
            return None;
        }
        let is_at_fault = step.breakdown.communication_ms - usual_wait_ms < extra_ms / 2.0;
        let waits_for_data = step.breakdown.data_ms - usual_data_ms > extra_ms / 2.0;
        let spike = rank.spike_in(step.step).filter(|it| it.extra_ms > extra_ms / 2.0);
        // A profiler's own start slows the first step, wherever that happens to be.
        let is_judged = index > 0 || spike.and_then(|it| it.doing).is_some_and(Work::is_lines_own);
        is_judged.then_some(Slow { rank, step, usual_ms, is_at_fault, waits_for_data, spike })
    })
}

impl Slow<'_> {
    fn extra_ms(&self) -> f64 {
        self.step.ms - self.usual_ms
    }

    /// What the time went to, and where.
    fn cause(&self) -> (Option<Work>, Option<Frame>) {
        let work = match self.spike {
            _ if !self.is_at_fault => Some(Work::Collective),
            _ if self.waits_for_data => Some(Work::Loader),
            spike => spike.and_then(|it| it.doing),
        };
        (work, self.spike.and_then(|it| it.frames.first().cloned()))
    }
}

/// Each of `steps` has the ranks at fault in it, or those that waited if none is.
fn finding(steps: &[Vec<Slow>], names_ranks: bool) -> Option<Finding> {
    let all = || steps.iter().flatten();
    let worst = all().max_by(|a, b| a.extra_ms().total_cmp(&b.extra_ms()))?;
    let mut ranks = Vec::from_iter(all().filter(|it| it.is_at_fault).filter_map(|it| it.rank.rank));
    ranks.sort_unstable();
    ranks.dedup();

    let (Step { step, ms, .. }, usual_ms) = (*worst.step, worst.usual_ms);
    let mut text =
        format!("step {step} took {}, where the median one takes {}", millis(ms), millis(usual_ms));
    if steps.len() > 1 {
        text += &format!(", and {} more were slow in the same way", steps.len() - 1);
    }
    let ((work, frame), frames) = (worst.cause(), worst.spike.map_or(&[][..], |it| &it.frames));
    let who = match ranks.is_empty() || !names_ranks {
        true => String::new(),
        false => format!(" on {}", words::some_ranks(ranks.iter().copied())),
    };
    text += &match wording::whereabouts(frames, work) {
        at if at.is_empty() && who.is_empty() => ".".to_owned(),
        at => format!(". The time was spent{who}{at}."),
    };
    let mut finding = Finding {
        kind: Kind::SlowStep,
        ranks,
        first_step: all().map(|it| it.step.step).min(),
        last_step: all().map(|it| it.step.step).max(),
        cause: work.map(Work::cause).or(frame.map(|_| Cause::Code)).unwrap_or(Cause::Unknown),
        lost_ms: steps.iter().map(|ranks| ranks[0].extra_ms()).sum(),
        text,
        evidence: [("step_ms", ms), ("usual_ms", usual_ms), ("count", steps.len() as f64)].into(),
        advice: Some(wording::advice(work).to_owned()),
    };
    finding.evidence.frames = frames.to_vec();
    Some(finding)
}
