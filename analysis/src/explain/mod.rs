//! What went wrong in a job, from its history.
//!
//! Each host's history is first boiled down to [`Timeline`]s. Those that ran together are an
//! attempt, and each rule is a pure function from an attempt's evidence to findings.

mod attempt;
mod backlog;
mod blame;
mod breakdown;
mod browse;
mod columns;
mod death;
mod detail;
mod end;
mod excuse;
mod goodput;
mod hang;
mod last_step;
mod lateness;
mod levels;
mod logged;
mod memory;
mod memory_growth;
mod nan;
mod out_of_memory;
mod own_work;
mod plot;
mod pool;
mod redact;
mod shares;
mod slow_steps;
mod slowdown;
mod steady;
mod stretch;
mod timeline;
mod waits;
mod wording;

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use serde::Serialize;

use self::attempt::Attempt;
pub use self::attempt::attempt_indices;
pub use self::browse::Timelines;
pub use self::end::{End, How};
pub use self::excuse::{LOOK_US, Look, Stay, first_look_us, snapshot_gap_us};
pub use self::goodput::{Goodput, Part};
use self::hang::Hang;
pub use self::last_step::Presence;
pub use self::logged::Logged;
pub use self::plot::Plot;
pub use self::redact::redact;
use self::slow_steps::Incident;
use self::slowdown::Slowdown;
pub use self::timeline::Timeline;
pub use self::waits::{Blockage, Seen, blockage};
use crate::finding::{Cause, Finding, Kind};
use crate::{history, parallel};

const RULES: &[fn(&Run) -> Vec<Finding>] = &[
    hang_and_deaths,
    slow_steps::rule,
    slowdown::rule,
    steady::straggler,
    steady::input_bound,
    nan::rule,
    out_of_memory::rule,
    memory_growth::rule,
];

/// They have lost the same time. A death comes first, unless it says less than the hang does.
fn hang_and_deaths(run: &Run) -> Vec<Finding> {
    let mut findings = [hang::rule(run), death::rule(run)].concat();
    findings.sort_by_key(|it| it.kind != Kind::Death || it.cause == Cause::Unknown);
    findings
}

/// What the rules judge: the steps of one attempt that were asked about.
struct Run<'a> {
    attempt: &'a Attempt<'a>,
    steps: Range<u64>,
    /// Of the whole attempt, since a step is slow only beside others.
    incidents: Vec<Incident>,
    slowdowns: Vec<Slowdown>,
    hang: Option<Hang<'a>>,
    /// How advice names the job.
    dir: &'a str,
}

impl Run<'_> {
    /// Whether the steps that were asked about reach the attempt's end.
    fn has_end(&self) -> bool {
        self.steps.end >= self.attempt.lead().steps().end
    }
}

/// Which part of a history to look at.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub steps: Option<RangeInclusive<u64>>,
    /// Counted back from the last moment that was recorded.
    pub since: Option<Duration>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Explanation {
    /// How many were recorded.
    pub ranks: usize,
    pub wall_ms: f64,
    /// Oldest first. Those that have none of the selected steps are left out.
    pub attempts: Vec<AttemptSummary>,
    pub goodput: Goodput,
    /// The costliest first.
    pub findings: Vec<Finding>,
    /// What the history does not hold, so that its absence from the findings means nothing.
    pub unseen: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct AttemptSummary {
    /// Counted from 1, among all that the history holds.
    pub attempt: usize,
    /// Whether new processes took over from earlier ones. If not, the job set its counter back.
    pub is_restart: bool,
    pub ranks: usize,
    /// More than `ranks`, if some have no history.
    pub world_size: usize,
    /// Of the selected steps that it ended.
    pub first_step: Option<u64>,
    pub last_step: Option<u64>,
    /// By the clock of one of its hosts.
    pub started_unix_ms: f64,
    pub ended_unix_ms: f64,
    /// How each rank ended. Only those that a finding blames have frames.
    pub ends: Vec<End>,
}

/// `dir` is how the advice's commands name the job.
pub fn explain(timelines: &[Timeline], selection: &Selection, dir: &str) -> Explanation {
    let attempts = Attempt::all_of(timelines);
    let times = |it: &Attempt| {
        [it.lead().wall_ms.start, it.lead().wall_ms.end].map(|ms| it.lead().unix_ms(ms))
    };
    let end_ms = attempts.iter().map(|it| times(it)[1]).fold(0.0, f64::max);
    let since_ms = selection.since.map(|it| end_ms - it.as_secs_f64() * 1e3);
    let restarts = |earlier: &Attempt, later: &Attempt| {
        let is_same = |it: &&Timeline| it.identity.token == later.lead().identity.token;
        // The runs of a sweep share a directory too, but at the same time.
        !earlier.timelines.iter().any(is_same) && times(later)[1] > times(earlier)[1]
    };

    let (mut explanation, mut ranks) = (Explanation::default(), BTreeSet::new());
    for (index, attempt) in attempts.iter().enumerate() {
        let Some(steps) = select(attempt, selection.steps.as_ref(), since_ms) else { continue };
        let (incidents, slowdowns) = (slow_steps::incidents(attempt), slowdown::slowdowns(attempt));
        let run = Run {
            attempt,
            steps: steps.clone(),
            incidents,
            slowdowns,
            hang: Hang::of(attempt),
            dir,
        };
        let mut findings = parallel::map(RULES, attempt.threads(), |rule| rule(&run)).concat();

        // One that begins at the same step is taken for a new job in an old directory.
        let next = attempts.get(index + 1).filter(|next| restarts(attempt, next));
        let resumed = next.filter(|it| it.lead().steps().start > attempt.lead().steps().start);
        explanation.goodput.add_run(
            &run,
            &findings,
            resumed.map_or(u64::MAX, |it| it.lead().steps().start),
        );
        let [started_unix_ms, ended_unix_ms] = times(attempt);
        if let Some(next) = resumed.filter(|_| selection.steps.is_none()) {
            explanation.goodput.add(Part::Restarts, times(next)[0] - ended_unix_ms);
        }

        let label =
            if attempts.len() > 1 { format!("attempt {}: ", index + 1) } else { String::new() };
        for finding in findings.iter_mut().filter(|_| attempts.len() > 1) {
            finding.evidence.figures.insert("attempt".to_owned(), (index + 1) as f64);
            finding.text += &format!(" (Attempt {} of {}.)", index + 1, attempts.len());
        }
        let stories = findings.iter().filter(|it| matches!(it.kind, Kind::Death | Kind::Hang));
        let blamed = BTreeSet::from_iter(stories.flat_map(|it| it.ranks.iter().take(8)));
        let mut ends = Vec::from_iter(attempt.timelines.iter().map(|it| it.end()));
        ends.iter_mut().filter(|it| !blamed.contains(&it.rank)).for_each(|it| it.frames.clear());
        explanation.findings.append(&mut findings);
        explanation.unseen.extend(unseen(attempt).into_iter().map(|text| format!("{label}{text}")));
        ranks.extend(attempt.timelines.iter().map(|it| it.rank()));
        explanation.attempts.push(AttemptSummary {
            attempt: index + 1,
            is_restart: attempts[..index].last().is_some_and(|earlier| restarts(earlier, attempt)),
            ranks: attempt.timelines.len(),
            world_size: attempt.world_size(),
            first_step: steps.clone().next(),
            last_step: steps.clone().next_back(),
            started_unix_ms,
            ended_unix_ms,
            ends,
        });
    }
    explanation.findings.sort_by(|a, b| b.lost_ms.total_cmp(&a.lost_ms));
    Explanation { ranks: ranks.len(), wall_ms: explanation.goodput.wall_ms(), ..explanation }
}

/// The attempt's steps that are asked about, unless it is not.
fn select(
    attempt: &Attempt,
    asked: Option<&RangeInclusive<u64>>,
    since_ms: Option<f64>,
) -> Option<Range<u64>> {
    let (lead, mut steps) = (attempt.lead(), attempt.lead().steps());
    if let Some(since_ms) = since_ms {
        let (mut low, mut high) = (steps.start, steps.end);
        while low < high {
            let middle = low.midpoint(high);
            match lead.unix_ms(lead.start_of(middle + 1)) < since_ms {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        steps.start = Some(low).filter(|_| lead.unix_ms(lead.wall_ms.end) >= since_ms)?;
    }
    match asked {
        // The step that never ended.
        Some(it) if *it.start() == steps.end && lead.last_step.ms > 0.0 => {
            Some(steps.end..steps.end)
        }
        Some(it) => Some(steps.start.max(*it.start())..steps.end.min(it.end().saturating_add(1)))
            .filter(|it| !it.is_empty()),
        None => Some(steps),
    }
}

fn unseen(attempt: &Attempt) -> Vec<String> {
    let recorded = attempt.timelines.iter().map(|it| &it.identity);
    let mut unseen = history::unseen(attempt.absent_ranks(), recorded);
    if attempt.warm_steps().end - attempt.warm_steps().start < 6 {
        unseen.push("too few steps have ended to tell which are slow".to_owned());
    }
    unseen
}

/// The ranks that kept the others waiting in `steps`, by the rule for slow steps, the lowest first.
/// The timelines need to hold only those steps and a few before them.
pub fn ranks_at_fault(timelines: &[Timeline], steps: Range<u64>) -> Vec<u32> {
    let Some(attempt) = Attempt::all_of(timelines).pop() else { return Vec::new() };
    let compared = attempt.timelines.iter().map(|it| slow_steps::compare(it, steps.clone()));
    let slow = Vec::from_iter(compared.filter(|it| it.slow.steps > 0.0 && it.usual.steps > 0.0));
    blame::blame(&slow, attempt.ranks_if_all_seen(steps.start))
        .map(|it| it.ranks)
        .unwrap_or_default()
}
