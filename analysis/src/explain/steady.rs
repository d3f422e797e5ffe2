//! What holds in every step: a rank that the others wait for, and a job that waits for its data.

use std::ops::Range;

use super::blame::Verdict;
use super::breakdown::{Breakdown, Comparison};
use super::detail::{Detail, device_trouble};
use super::own_work::AS_LATE;
use super::{Run, wording};
use crate::activity::{Activity, Role};
use crate::finding::{Finding, Kind};
use crate::history::Measure;
use crate::words::{millis, ranks};

const MIN_STEPS: u64 = 5;
/// In fewer, more of the same work may be the luck of the batches.
const MIN_PLAIN_STEPS: f64 = 15.0;
/// Less than this in a step is no loss to speak of, whatever its share.
const MIN_STEP_LOSS_MS: f64 = 2.0;
const MIN_LOST_MS: f64 = 500.0;
/// The share of a step by which a straggler is late, beyond what chance explains.
const MIN_LAG: f64 = 0.08;
/// Cores differ in speed, so more of the same work counts only at this ratio, or at this loss.
const PLAIN: (f64, f64) = (1.7, 60_000.0);
/// As in a summary.
const INPUT_BOUND: f64 = 0.3;

/// The parts of the run that no slowdown accounts for.
fn calm_steps(run: &Run) -> Vec<Range<u64>> {
    let warm = run.attempt.warm_steps();
    let (mut start, end) = (warm.start.max(run.steps.start), warm.end.min(run.steps.end));
    let mut calm = Vec::new();
    for slowdown in &run.slowdowns {
        calm.push(start..slowdown.steps.start.min(end));
        start = start.max(slowdown.steps.end);
    }
    calm.push(start..end);
    calm.retain(|it| it.end.saturating_sub(it.start) >= MIN_STEPS);
    calm
}

fn breakdowns<'a>(run: &Run<'a>, steps: &Range<u64>) -> Vec<Breakdown<'a>> {
    // A stretch that reaches into a slowdown has some of that in it.
    let all = run.attempt.timelines.iter().map(|&timeline| {
        Breakdown::new(timeline, steps, |it| {
            let overlaps =
                |slow: &Range<u64>| it.first_step < slow.end && slow.start < it.next_step();
            timeline.as_slow(it).is_none() && !run.slowdowns.iter().any(|it| overlaps(&it.steps))
        })
    });
    all.filter(|it| it.steps >= MIN_STEPS as f64).collect()
}

pub fn straggler(run: &Run) -> Vec<Finding> {
    let judge = |steps: Range<u64>| {
        let all = breakdowns(run, &steps);
        let (verdict, lag_ms, usual) =
            late_ranks(run, &all, &steps).or_else(|| throttled_ranks(&all))?;
        let (step_ms, lost_ms) = (usual.step_ms(|_| true), lag_ms * usual.steps);
        let text = format!(
            "The others wait {} for {} in each step of {}. {} {} lost.",
            millis(lag_ms),
            ranks(verdict.ranks.iter().copied()),
            millis(step_ms),
            wording::sentence(&verdict, verdict.activity_ms),
            millis(lost_ms),
        );
        let figures = [("lag_ms", lag_ms), ("step_ms", step_ms)];
        Some(finding(run, Kind::Straggler, verdict, steps, lost_ms, text, figures))
    };
    calm_steps(run).into_iter().filter_map(judge).collect()
}

/// The verdict on the ranks that wait far less than the rest, their lag, and one of the rest.
fn late_ranks<'a>(
    run: &Run,
    all: &'a [Breakdown<'a>],
    steps: &Range<u64>,
) -> Option<(Verdict, f64, &'a Breakdown<'a>)> {
    let has_device = all.first()?.timeline.setting.has_device;
    // A lock is first taken for a wait, and else, if the others plainly wait, for the rank's own.
    let readings: &[&[Role]] = &[&[Role::Waiting, Role::Unclear], &[Role::Waiting]];
    readings[..if has_device { 1 } else { 2 }].iter().find_map(|waits| {
        let waiting_ms = |it: &Breakdown| it.step_ms(|it| waits.contains(&it.role()));
        let mut by_wait = Vec::from_iter(all);
        by_wait.sort_by(|a, b| waiting_ms(a).total_cmp(&waiting_ms(b)));
        let (latest, usual) = (by_wait[0], by_wait[((by_wait.len() - 1) * 3).div_ceil(4)]);
        let (lag_ms, step_ms) = (waiting_ms(usual) - waiting_ms(latest), usual.step_ms(|_| true));

        let spread = latest
            .timeline
            .usual(&(steps.start..steps.end.min(steps.start.saturating_add(500))), 1)?;
        let batch_noise = 5.0 * spread.spread_ms / spread.median_ms / usual.steps.sqrt();
        let sample_noise = 0.8 / (usual.total_ms(|_| true) / 100.0).sqrt();
        let is_late = lag_ms >= step_ms * (MIN_LAG + batch_noise + sample_noise.min(0.2)).min(0.6)
            && lag_ms >= MIN_STEP_LOSS_MS
            && lag_ms * usual.steps >= MIN_LOST_MS
            && (latest.step_ms(|_| true) / step_ms - 1.0).abs() < 0.15
            // A host that still waits for its device has kept nobody waiting.
            && (!has_device || waiting_ms(latest) < step_ms / 4.0);
        let late = by_wait
            .iter()
            .take_while(|it| is_late && waiting_ms(usual) - waiting_ms(it) >= lag_ms * AS_LATE);
        let late =
            Vec::from_iter(late.map(|&it| Comparison { slow: it.clone(), usual: usual.clone() }));
        let is_own = |it: Activity| it.role() != Role::Unseen && !waits.contains(&it.role());
        let worst = late.first().filter(|it| it.excess_ms(is_own) >= lag_ms / 2.0)?;
        let is_unclear = worst.main_activity(is_own).role() == Role::Unclear;
        if is_unclear && (late.len() * 2 > all.len() || all.len() < run.attempt.world_size()) {
            return None;
        }
        let verdict = Verdict::new(worst, worst.main_activity(is_own), &late);
        let verdict =
            verdict.with_events(&run.attempt.timelines, &(steps.start..steps.start), u64::MAX);
        let is_clear = verdict.is_distinct && verdict.activity_ms >= lag_ms / 2.0
            || lag_ms * usual.steps >= PLAIN.1
            || latest.step_ms(is_own) >= PLAIN.0 * usual.step_ms(is_own);
        let is_luck = verdict.activity == Activity::Computing
            && usual.steps < MIN_PLAIN_STEPS
            && spread.spread_ms > spread.median_ms / 10.0;
        (is_clear && !is_luck).then_some((verdict, lag_ms, usual))
    })
}

/// The same for ranks whose devices run slower than the rest, as far as their clocks tell.
fn throttled_ranks<'a>(all: &'a [Breakdown<'a>]) -> Option<(Verdict, f64, &'a Breakdown<'a>)> {
    let mhz = |it: &Breakdown| it.typical(Measure::DeviceClockMhz);
    let mut by_clock = Vec::from_iter(
        all.iter().filter(|it| it.timeline.setting.has_device).map(|it| (mhz(it), it)),
    );
    by_clock.sort_by_key(|it| it.0);
    let &(usual_mhz, usual) = by_clock.get(by_clock.len() / 2)?;
    let slower = by_clock.iter().take_while(|it| it.0 < usual_mhz);
    let slower = slower.map(|it| Comparison { slow: it.1.clone(), usual: usual.clone() });
    let throttled = Vec::from_iter(
        slower.filter(|it| matches!(device_trouble(it), Some(Detail::DeviceThrottled { .. }))),
    );
    let worst = throttled.first()?;
    let lag_ms = usual.step_ms(|_| true) * (1.0 - mhz(&worst.slow) as f64 / usual_mhz as f64);
    let verdict = Verdict::new(worst, Activity::Device, &throttled);
    Some((Verdict { detail: device_trouble(worst), activity_ms: lag_ms, ..verdict }, lag_ms, usual))
}

pub fn input_bound(run: &Run) -> Vec<Finding> {
    let is_data = |it| it == Activity::Loading;
    let share = |it: &Breakdown| it.total_ms(is_data) / it.total_ms(|_| true);
    let judge = |steps: Range<u64>| {
        let mut over = breakdowns(run, &steps);
        over.retain(|it| {
            share(it) >= INPUT_BOUND
                && it.step_ms(is_data) >= MIN_STEP_LOSS_MS
                && it.total_ms(is_data) >= MIN_LOST_MS
        });
        let over = Vec::from_iter(
            over.into_iter()
                .map(|slow| Comparison { usual: Breakdown::steady(slow.timeline, &(0..0)), slow }),
        );
        let worst = over.iter().max_by(|a, b| share(&a.slow).total_cmp(&share(&b.slow)))?;
        let (verdict, slow) = (Verdict::new(worst, Activity::Loading, &over), &worst.slow);
        let (step_ms, lost_ms) = (slow.step_ms(|_| true), slow.total_ms(is_data));
        let text = format!(
            "{:.0}% of each step of {} waits for data. {} {} lost.",
            share(slow) * 100.0,
            millis(step_ms),
            wording::sentence(&verdict, verdict.activity_ms),
            millis(lost_ms),
        );
        let figures = [("share", share(slow)), ("step_ms", step_ms)];
        Some(finding(run, Kind::InputBound, verdict, steps, lost_ms, text, figures))
    };
    calm_steps(run).into_iter().filter_map(judge).collect()
}

fn finding(
    run: &Run,
    kind: Kind,
    verdict: Verdict,
    steps: Range<u64>,
    lost_ms: f64,
    text: String,
    figures: [(&'static str, f64); 2],
) -> Finding {
    let advice = wording::advice(&verdict, steps.clone(), run);
    verdict.into_finding(kind, (steps.start, steps.end - 1), lost_ms, text, advice, figures)
}
