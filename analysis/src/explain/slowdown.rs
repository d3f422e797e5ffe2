//! A lasting slowdown or drift, and where it began.

use std::ops::Range;

use super::attempt::Attempt;
use super::blame::{Verdict, blame};
use super::breakdown::{Breakdown, Comparison};
use super::levels::{self, Rise, mean};
use super::timeline::Timeline;
use super::{Run, wording};
use crate::activity::Activity;
use crate::finding::{Cause, Finding, Kind};
use crate::words::{millis, number};

/// A point of the series is the mean of at least this many steps, and of this much time.
const POINT: (u64, f64) = (5, 200.0);
/// A short history has shorter points, so as to have this many.
const MIN_POINTS: u64 = 30;
/// About how many points the steps that are rolled up get, and the others.
const MAX_POINTS: (u64, u64) = (400, 1_500);
const MIN_LOST_MS: f64 = 500.0;
/// A machine's own speed wanders, so more of the same work counts only at this ratio and loss,
/// or at this loss alone.
const PLAIN: (f64, f64, f64) = (1.5, 3_000.0, 60_000.0);

#[derive(Debug, Clone)]
pub struct Slowdown {
    pub steps: Range<u64>,
    pub before_ms: f64,
    pub after_ms: f64,
    pub lost_ms: f64,
    pub is_gradual: bool,
    pub verdict: Verdict,
}

struct Series {
    /// The steps of each point.
    steps: Vec<Range<u64>>,
    ms: Vec<f64>,
}

impl Series {
    fn of(attempt: &Attempt) -> Self {
        let (steps, lead) = (attempt.warm_steps(), attempt.lead());
        let rolled_up = lead.stretches.iter().rfind(|it| it.times_ms.is_empty());
        let timed_from = rolled_up.map_or(0, |it| it.next_step()).clamp(steps.start, steps.end);
        let usual_ms = lead
            .usual(&(steps.start..steps.start.saturating_add(100)), 1)
            .map_or(1.0, |it| it.median_ms);
        let cut = |steps: Range<u64>, count: u64| {
            let length = steps.end - steps.start;
            let least = POINT.0.max((POINT.1 / usual_ms) as u64).min(length / MIN_POINTS);
            let width = (length / count).max(least).max(1);
            let end = steps.end;
            steps
                .step_by(width as usize)
                .map(move |first| first..first.saturating_add(width).min(end))
        };
        let points = cut(steps.start..timed_from, MAX_POINTS.0)
            .chain(cut(timed_from..steps.end, MAX_POINTS.1));
        // Ranks that step together have one time, so some of them stand for all.
        let sampled = || attempt.timelines.iter().step_by(attempt.timelines.len().div_ceil(32));
        let slowest =
            |steps: &Range<u64>| sampled().filter_map(|it| steady_mean(it, steps)).reduce(f64::max);
        let (steps, ms) = points.filter_map(|steps| slowest(&steps).map(|ms| (steps, ms))).unzip();
        Self { steps, ms }
    }

    fn steps_of(&self, points: &Range<usize>) -> Range<u64> {
        self.steps[points.start].start..self.steps[points.end - 1].end
    }
}

fn steady_mean(timeline: &Timeline, steps: &Range<u64>) -> Option<f64> {
    let steady = timeline.stretches_of(steps).filter(|it| !timeline.is_notable(it.0));
    let parts = steady.map(|(it, count)| (Timeline::time_in(it, steps.start, count), count));
    let (ms, count) = parts.fold((0.0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    (count * 2 > steps.end - steps.start && ms > 0.0).then(|| ms / count as f64)
}

pub fn slowdowns(attempt: &Attempt) -> Vec<Slowdown> {
    let series = Series::of(attempt);
    let rises = levels::rises(&series.ms);
    let mut all = Vec::from_iter(rises.iter().filter_map(|rise| judge(attempt, &series, rise)));
    // On a noisy machine, a drift looks like stairs.
    all.dedup_by(|next, kept| {
        let goes_on = next.steps.end == kept.steps.end && next.verdict.is_like(&kept.verdict);
        if goes_on {
            (kept.after_ms, kept.is_gradual) = (next.after_ms, true);
            kept.lost_ms += next.lost_ms;
            kept.verdict.activity_ms += next.verdict.activity_ms;
        }
        goes_on
    });
    all
}

fn judge(attempt: &Attempt, series: &Series, rise: &Rise) -> Option<Slowdown> {
    let [before_ms, after_ms] = [&rise.before, &rise.after].map(|it| mean(&series.ms[it.clone()]));
    let (mut before, after) = (series.steps_of(&rise.before), series.steps_of(&rise.after));
    let mut steps = series.steps_of(&rise.raised);
    let width = series.steps[rise.raised.start].end - steps.start;
    let slowest =
        attempt.timelines.iter().take(32).max_by_key(|it| {
            steady_mean(it, &after).map(|ms| (ms / after_ms * 10.0).round() as u64)
        })?;
    if !rise.is_gradual {
        let doubtful = steps.start.saturating_sub(width).max(before.start)
            ..after.start.saturating_add(width).min(after.end);
        steps.start = change(slowest, &doubtful, before_ms, after_ms).unwrap_or(steps.start);
        before.end = steps.start;
    }
    if rise.raised.end < series.ms.len() {
        let doubtful = steps.end.saturating_sub(width)..steps.end.saturating_add(2 * width);
        steps.end = change(slowest, &doubtful, after_ms, before_ms).unwrap_or(steps.end);
    }
    let lost = |point: usize| {
        let count = series.steps[point].end - series.steps[point].start;
        let ms =
            if point < rise.after.end { series.ms[point] } else { series.ms[point].min(after_ms) };
        (ms - before_ms) * count as f64
    };
    let lost_ms: f64 = rise.raised.clone().map(lost).sum();

    let compare =
        |&timeline| Comparison { slow: within(timeline, &after), usual: within(timeline, &before) };
    let mut comparisons = Vec::from_iter(attempt.timelines.iter().map(compare));
    comparisons.retain(|it| it.usual.steps > 0.0 && it.excess_ms(|_| true) > 0.0);
    if comparisons.iter().any(|it| it.main_activity(|_| true) == Activity::Serving) {
        return None;
    }
    let verdict = blame(&comparisons, attempt.ranks_if_all_seen(after.start))?;
    let near = steps.start.saturating_sub(width)..steps.start.saturating_add(width);
    let mut verdict = verdict.with_events(&attempt.timelines, &near, before.start);
    // Stretches that straddle the change have diluted the comparison, which is still right in kind.
    let compared_ms = comparisons.iter().map(|it| it.excess_ms(|_| true)).fold(0.0, f64::max);
    verdict.activity_ms *= (after_ms - before_ms) / compared_ms;
    let is_most = verdict.activity_ms >= (after_ms - before_ms) / 2.0;
    let is_clear = verdict.is_distinct && (is_most || verdict.cause == Cause::DynProf)
        || lost_ms >= PLAIN.2
        || after_ms >= PLAIN.0 * before_ms && lost_ms >= PLAIN.1;
    let is_gradual = rise.is_gradual;
    (is_clear && lost_ms >= MIN_LOST_MS).then_some(Slowdown {
        steps,
        before_ms,
        after_ms,
        lost_ms,
        is_gradual,
        verdict,
    })
}

/// Without the stretches that reach beyond `steps`, if enough is left.
fn within<'a>(timeline: &'a Timeline, steps: &Range<u64>) -> Breakdown<'a> {
    let inside = Breakdown::new(timeline, steps, |it| {
        !timeline.is_notable(it) && it.first_step >= steps.start && it.next_step() <= steps.end
    });
    match inside.steps * 3.0 >= steps.end.saturating_sub(steps.start) as f64 {
        true => inside,
        false => Breakdown::steady(timeline, steps),
    }
}

/// The step among `steps` that best divides the times near `from_ms` from those near `to_ms`.
fn change(timeline: &Timeline, steps: &Range<u64>, from_ms: f64, to_ms: f64) -> Option<u64> {
    /// Each step is looked at, and a history may claim any number.
    const MAX_STEPS: usize = 1 << 20;
    let (mut sum, mut best) = (0.0, None::<(f64, u64)>);
    for (step, ms) in timeline.times(steps).take(MAX_STEPS) {
        best = best.filter(|it| it.0 < sum).or(Some((sum, step)));
        sum += ((ms - from_ms) / (to_ms - from_ms) - 0.5).clamp(-4.0, 4.0);
    }
    best.map(|it| it.1)
}

/// The part of `slowdown`'s loss that is in `steps`.
pub fn lost_within(slowdown: &Slowdown, steps: &Range<u64>) -> f64 {
    let own = &slowdown.steps;
    let overlap = own.end.min(steps.end).saturating_sub(own.start.max(steps.start));
    slowdown.lost_ms * overlap as f64 / own.end.saturating_sub(own.start).max(1) as f64
}

pub fn rule(run: &Run) -> Vec<Finding> {
    let seen = run.slowdowns.iter().filter(|it| lost_within(it, &run.steps) > 0.0);
    seen.map(|it| finding(run, it)).collect()
}

fn finding(run: &Run, slowdown: &Slowdown) -> Finding {
    let Slowdown { steps, before_ms, after_ms, is_gradual, verdict, .. } = slowdown;
    let (first, last) = (steps.start, steps.end.saturating_sub(1));
    let lead = run.attempt.lead();
    let is_rolled_up = lead.stretches_of(steps).take(1).any(|it| it.0.times_ms.is_empty());
    let about = if is_rolled_up || *is_gradual { "about " } else { "" };
    let when = match steps.end >= run.attempt.warm_steps().end {
        true => format!("From {about}step {} on", number(first)),
        false => format!("From {about}step {} to {}", number(first), number(last)),
    };
    let lost_ms = lost_within(slowdown, &run.steps);
    let text = format!(
        "{when}, steps {} {:.0}% longer ({} -> {}). {} {} lost.",
        if *is_gradual { "grow ever slower, and come to take" } else { "take" },
        (after_ms / before_ms - 1.0) * 100.0,
        millis(*before_ms),
        millis(*after_ms),
        wording::sentence(verdict, verdict.activity_ms),
        millis(lost_ms),
    );
    let figures =
        [("before_ms", *before_ms), ("after_ms", *after_ms), ("activity_ms", verdict.activity_ms)];
    let advice = wording::advice(verdict, steps.clone(), run);
    verdict.clone().into_finding(Kind::Slowdown, (first, last), lost_ms, text, advice, figures)
}
