//! Lone and repeating slow steps.

use std::collections::{BTreeMap, BTreeSet};

use super::attempt::Attempt;
use super::blame::{Verdict, blame};
use super::breakdown::{Breakdown, Comparison};
use super::timeline::{NOTABLE_MS, SlowStep, Timeline};
use super::{Run, backlog, wording};
use crate::activity::{Activity, Role};
use crate::finding::{Finding, Kind};
use crate::parallel;
use crate::statistics::median;
use crate::words::{millis, number};

/// How many steps on either side show what a rank usually does.
const USUAL_STEPS: u64 = 100;
/// A rank that is late at the end of a step keeps the others waiting in the next, or with a
/// device's queue in the one after.
const ECHO_STEPS: u64 = 2;
/// Steps that are each too little to tell of are told of once they have lost a tenth of the run,
/// within these bounds.
const TOTAL_MS: (f64, f64) = (500.0, 5_000.0);

/// Fewer waits at one line may be anything that the device took long over.
const MIN_BACKLOGS: usize = 3;

/// One delay, as all ranks saw it.
#[derive(Debug, Clone)]
pub struct Incident {
    /// That of the rank at fault, or else of the slowest.
    pub slow: SlowStep,
    pub verdict: Verdict,
    /// The ranks that lost at least half as much.
    delayed: Vec<u32>,
    /// Whether all of them may only have waited for the steps that their devices had queued.
    may_be_backlog: bool,
}

impl Incident {
    /// A longer batch or a busy host is no finding, unless it is far beyond their usual range.
    fn stands_out(&self) -> bool {
        let (excess_ms, usual) = (self.slow.excess_ms(), self.slow.usual);
        self.verdict.is_distinct && self.verdict.activity_ms >= 0.35 * excess_ms
            || excess_ms >= (2.0 * NOTABLE_MS).max(2.0 * usual.median_ms).max(8.0 * usual.spread_ms)
            || self.verdict.activity == Activity::Computing
                && self.verdict.activity_ms
                    >= NOTABLE_MS.max(8.0 * usual.median_ms).max(20.0 * usual.spread_ms)
    }
}

pub fn incidents(attempt: &Attempt) -> Vec<Incident> {
    let mut by_step: BTreeMap<u64, Vec<(&Timeline, SlowStep)>> = BTreeMap::new();
    for &timeline in &attempt.timelines {
        timeline
            .slow_steps
            .iter()
            .for_each(|&it| by_step.entry(it.step).or_default().push((timeline, it)));
    }
    let (mut delays, mut steps) = (Vec::new(), by_step.into_iter().peekable());
    while let Some((step, mut slow)) = steps.next() {
        let ranks = BTreeSet::from_iter(slow.iter().map(|it| it.0.rank()));
        let is_echo = |(next, more): &(u64, Vec<(&Timeline, SlowStep)>)| {
            next - step <= ECHO_STEPS && more.iter().all(|it| !ranks.contains(&it.0.rank()))
        };
        let longest = |slow: &[(&Timeline, SlowStep)]| {
            slow.iter().map(|it| it.1.excess_ms()).fold(0.0, f64::max)
        };
        let is_as_long = |more: &[_]| (0.5..2.0).contains(&(longest(more) / longest(&slow)));
        let echo = steps.next_if(|it| is_echo(it) && is_as_long(&it.1));
        slow.extend(echo.into_iter().flat_map(|it| it.1));
        delays.push((step, slow));
    }
    let judged =
        parallel::map(&delays, attempt.threads(), |(step, slow)| judge(attempt, *step, slow));
    let mut all = Vec::from_iter(judged.into_iter().flatten());
    leave_out_backlogs(&mut all);
    let is_certain =
        |it: &Incident| !it.verdict.ranks.is_empty() && it.verdict.activity.role() == Role::Own;
    let is_explained = |(index, it): &(usize, &Incident)| {
        let mut near = all[index.saturating_sub(2)..].iter().take(5).filter(|near| {
            near.slow.step.abs_diff(it.slow.step) <= ECHO_STEPS
                && near.slow.excess_ms() >= it.slow.excess_ms() / 2.0
                // A rank does not wait for itself, so it would have lost that time twice.
                && !near.verdict.ranks.first().is_some_and(|rank| it.delayed.contains(rank))
        });
        !is_certain(it) && near.any(is_certain)
    };
    let unexplained = all.iter().enumerate().filter(|it| !is_explained(it));
    unexplained.map(|it| it.1.clone()).filter(Incident::stands_out).collect()
}

/// Those that come back at one line, but for any that is far longer than the rest.
fn leave_out_backlogs(all: &mut Vec<Incident>) {
    let line = |it: &Incident| {
        let place = it.verdict.place.as_ref().filter(|_| it.may_be_backlog)?;
        Some((place.file.clone(), place.line))
    };
    let mut waits_ms = BTreeMap::<_, Vec<f64>>::new();
    for (line, incident) in all.iter().filter_map(|it| Some((line(it)?, it))) {
        waits_ms.entry(line).or_default().push(incident.slow.ms);
    }
    let repeated = waits_ms.into_iter().filter(|it| it.1.len() >= MIN_BACKLOGS);
    let usual_ms = BTreeMap::from_iter(repeated.filter_map(|(line, ms)| Some((line, median(ms)?))));
    all.retain(|it| {
        line(it).and_then(|it| usual_ms.get(&it)).is_none_or(|ms| it.slow.ms > 1.5 * ms)
    });
}

fn judge(attempt: &Attempt, step: u64, slow: &[(&Timeline, SlowStep)]) -> Option<Incident> {
    let comparisons =
        Vec::from_iter(slow.iter().map(|&(timeline, it)| compare(timeline, it.step..it.step + 1)));
    if comparisons.iter().any(|it| it.main_activity(|_| true) == Activity::Serving) {
        return None;
    }
    let around = step.saturating_sub(1)..step.saturating_add(2);
    let verdict = blame(&comparisons, attempt.ranks_if_all_seen(step))?;
    let verdict =
        verdict.with_events(&attempt.timelines, &around, step.saturating_sub(USUAL_STEPS));
    let is_at_fault = |it: &Timeline| verdict.ranks.binary_search(&it.rank()).is_ok();
    let weight = |it: &&(&Timeline, SlowStep)| (is_at_fault(it.0), it.1.excess_ms() as u64);
    let worst = slow.iter().max_by_key(weight)?.1;
    let delayed = slow.iter().filter(|it| it.1.excess_ms() >= worst.excess_ms() / 2.0);
    let delayed = delayed.map(|it| it.0.rank()).collect();
    let may_be_backlog = verdict.ranks.is_empty()
        && slow.iter().zip(&comparisons).all(|(it, seen)| backlog::may_be_awaited(it.1.step, seen));
    Some(Incident { slow: worst, verdict, delayed, may_be_backlog })
}

/// `steps`, against the ordinary ones around them.
pub fn compare(timeline: &Timeline, steps: std::ops::Range<u64>) -> Comparison<'_> {
    let around = steps.start.saturating_sub(USUAL_STEPS)..steps.end.saturating_add(USUAL_STEPS);
    Comparison {
        slow: Breakdown::new(timeline, &steps, |_| true),
        usual: Breakdown::new(timeline, &around, |it| !it.is_unusual),
    }
}

/// Those of the run's incidents that are told of, by what they have in common.
pub fn groups<'a>(run: &'a Run) -> Vec<Vec<&'a Incident>> {
    let is_part_of_slowdown = |incident: &Incident| {
        let SlowStep { step, ms, .. } = incident.slow;
        let mut around = run.slowdowns.iter().filter(|it| it.steps.contains(&step));
        let is_small = incident.slow.excess_ms() < NOTABLE_MS;
        let is_alike = |it: &Verdict| it.is_like(&incident.verdict) && it.activity.is_placeless();
        around.any(|it| is_small || ms < 1.5 * it.after_ms || is_alike(&it.verdict))
    };
    let mut groups: BTreeMap<_, Vec<&Incident>> = BTreeMap::new();
    for incident in &run.incidents {
        let Verdict { cause, activity, ranks, place, .. } = &incident.verdict;
        if run.steps.contains(&incident.slow.step) && !is_part_of_slowdown(incident) {
            let place = place.as_ref().filter(|_| !activity.is_placeless() && !ranks.is_empty());
            // Each of a thousand ranks collects its garbage at a step of its own.
            let is_everyones =
                *activity == Activity::Collecting && run.attempt.timelines.len() > 16;
            let ranks = Some(ranks).filter(|_| !is_everyones);
            groups
                .entry((cause, ranks, place.map(|it| (&it.file, &it.function))))
                .or_default()
                .push(incident);
        }
    }
    let (lead, warm) = (run.attempt.lead(), run.attempt.warm_steps());
    let wall_ms = lead.start_of(warm.end) - lead.start_of(warm.start);
    let min_total_ms = (wall_ms / 10.0).clamp(TOTAL_MS.0, TOTAL_MS.1);
    let is_worth_telling = |group: &Vec<&Incident>| {
        let excesses = group.iter().map(|it| it.slow.excess_ms());
        excesses.clone().any(|ms| ms >= NOTABLE_MS) || excesses.sum::<f64>() >= min_total_ms
    };
    groups.into_values().filter(is_worth_telling).collect()
}

pub fn rule(run: &Run) -> Vec<Finding> {
    groups(run).iter().filter_map(|group| finding(run, group)).collect()
}

fn finding(run: &Run, group: &[&Incident]) -> Option<Finding> {
    let worst = group.iter().max_by(|a, b| a.slow.excess_ms().total_cmp(&b.slow.excess_ms()))?;
    let (first, last) = (group.first()?.slow.step, group.last()?.slow.step);
    let lost_ms: f64 = group.iter().map(|it| it.slow.excess_ms()).sum();
    let count = group.len() as f64;
    let ranks = BTreeSet::from_iter(group.iter().flat_map(|it| it.verdict.ranks.iter().copied()));
    let verdict = Verdict { ranks: Vec::from_iter(ranks), ..worst.verdict.clone() };
    let activity_ms = group.iter().map(|it| it.verdict.activity_ms).sum::<f64>() / count;
    let step_ms = group.iter().map(|it| it.slow.ms).sum::<f64>() / count;
    let (took, usual, period) =
        (millis(step_ms), millis(worst.slow.usual.median_ms), period(group));
    let who = wording::sentence(&verdict, activity_ms);
    let tally = format!("{} times, {} lost.", number(group.len() as u64), millis(lost_ms));
    let (from, to) = (number(first), number(last));
    let text = match period {
        _ if group.len() == 1 => format!("Step {from} took {took}, where {usual} is usual. {who}"),
        Some(period @ 2..) => format!(
            "Every {} steps from step {from}, one takes {took}, where {usual} is usual. {who} {tally}",
            number(period)
        ),
        _ => format!(
            "Some steps from {from} to {to} take {took}, where {usual} is usual; the worst was {}. {who} {tally}",
            number(worst.slow.step)
        ),
    };
    let figures = [
        ("count", count),
        ("step_ms", step_ms),
        ("usual_ms", worst.slow.usual.median_ms),
        ("activity_ms", activity_ms),
        ("worst_step", worst.slow.step as f64),
    ];
    let figures = figures.into_iter().chain(period.map(|it| ("period_steps", it as f64)));
    let advice = wording::advice(&verdict, worst.slow.step..worst.slow.step + 1, run);
    Some(verdict.into_finding(Kind::SlowStep, (first, last), lost_ms, text, advice, figures))
}

/// The number of steps between most of them.
fn period(group: &[&Incident]) -> Option<u64> {
    let mut gaps =
        Vec::from_iter(group.windows(2).map(|it| it[1].slow.step.abs_diff(it[0].slow.step)));
    gaps.sort_unstable();
    let middle = *gaps.get(gaps.len() / 2).filter(|_| gaps.len() >= 2)?;
    (gaps.iter().filter(|&&it| it == middle).count() * 4 >= gaps.len() * 3).then_some(middle)
}
