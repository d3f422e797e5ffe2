//! Memory that rises step after step.
//!
//! The steps are cut into parts, and each part must lie above the last by a fair share of the whole
//! rise. Warm-up rises only at first, a cache that levels off not at last, and a sawtooth falls.

use std::collections::BTreeSet;
use std::ops::Range;

use super::memory::{self, Point};
use super::timeline::Timeline;
use super::{Run, wording};
use crate::finding::{Cause, Evidence, Finding, Kind};
use crate::statistics::median;
use crate::words::{bytes, millis, number};

const PARTS: usize = 6;
const MIN_STEPS: u64 = 20;
/// An allocator takes this much by itself as it settles.
const MIN_RISE: f64 = (24 << 20) as f64;
/// The same for a run that is too short for all the parts, which needs this many.
const MIN_SHORT_RISE: f64 = (128 << 20) as f64;
const MIN_PARTS: usize = 4;
/// A smaller share of the level is of no account, unless the limit is near.
const MIN_SHARE: f64 = 0.03;
const NEAR_IN_RISES: f64 = 50.0;
const MIN_SHARE_OF_RATE: f64 = 0.8;
const MIN_RISE_IN_NOISE: f64 = 4.0;

/// Memory that can grow by itself.
struct Pool {
    whose: &'static str,
    level: fn(&Point) -> u64,
    room: fn(&Point) -> Option<(u64, &'static str)>,
    /// Whether the ranks of a host share that room.
    is_shared: bool,
    advice: fn(&Run) -> String,
}

const POOLS: [Pool; 3] = [
    Pool {
        whose: "its memory",
        level: |it| it.resident,
        room: Point::room,
        is_shared: true,
        advice: find_line,
    },
    Pool {
        whose: "its loader workers' memory",
        level: |it| it.workers,
        room: Point::room,
        is_shared: true,
        advice: |_| {
            "Look for what the dataset or its collate function keeps, such as a cache without a \
             bound. persistent_workers=False frees it after each epoch."
                .to_owned()
        },
    },
    Pool {
        whose: "its device memory",
        level: |it| it.device,
        room: |it| Some((it.device_total.checked_sub(it.device)?, "device")),
        is_shared: false,
        advice: find_line,
    },
];

fn find_line(run: &Run) -> String {
    let when = if run.attempt.is_alive() { "" } else { "Start the job again. While it runs, " };
    format!("{when}`dyn-prof memory {}` names the line that allocates what stays behind.", run.dir)
}

/// Bytes, and when there were so many.
type Level<'a> = (f64, &'a Point);

/// Those of `points` that lie in these `shares` of their steps.
fn slice(points: &[Point], shares: Range<f64>) -> &[Point] {
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return points };
    let steps = last.step.saturating_sub(first.step) as f64 + 1.0;
    let at = |share: f64| {
        points.partition_point(|it| (it.step.saturating_sub(first.step) as f64) < share * steps)
    };
    points.get(at(shares.start)..at(shares.end)).unwrap_or_default()
}

/// One rank's growth, over `points`.
struct Leak<'a> {
    timeline: &'a Timeline,
    points: &'a [Point],
    per_step: f64,
    per_ms: f64,
}

pub fn rule(run: &Run) -> Vec<Finding> {
    let findings = POOLS.iter().filter_map(|pool| {
        let leaks = run.attempt.timelines.iter().filter_map(|it| pool.leak_in(it, run));
        pool.finding(&Vec::from_iter(leaks), run)
    });
    findings.collect()
}

impl Pool {
    /// Over all the steps or, since a leak may begin late, over their last half or quarter.
    fn leak_in<'a>(&self, timeline: &'a Timeline, run: &Run) -> Option<Leak<'a>> {
        let from = |step: u64| timeline.memory.partition_point(|it| it.step < step);
        // The last point of a job that has ended is of its exit.
        let steps =
            run.steps.start.max(timeline.warm_step)..run.steps.end.min(timeline.steps().end);
        let all = timeline.memory.get(from(steps.start)..from(steps.end))?;
        [1.0, 0.5, 0.25].into_iter().find_map(|share| {
            let points = slice(all, 1.0 - share..1.0);
            let earlier = &all[..all.len() - points.len()];
            let (rise, [first, last]) = self.steady_rise(points)?;
            // One tooth of a saw rises steadily too, but no higher than the last.
            let before = earlier.iter().map(self.level).max().unwrap_or(0) as f64;
            let is_new = (self.level)(last) as f64 - before >= rise / 2.0;
            let (per_step, per_ms) =
                (rise / (last.step - first.step) as f64, rise / (last.ms - first.ms));
            // Nor is the tail of a rise that is dying down a leak.
            let just_before = self.parts(slice(all, 1.0 - 2.0 * share..1.0 - share), 2);
            let is_slowing = just_before.is_some_and(|it| {
                MIN_SHARE_OF_RATE * (it[1].0 - it[0].0)
                    > per_step * it[1].1.step.saturating_sub(it[0].1.step) as f64
            });
            (is_new && !is_slowing).then_some(Leak { timeline, points, per_step, per_ms })
        })
    }

    /// The rise from the first part to the last, and the middles of those two.
    fn steady_rise<'a>(&self, points: &'a [Point]) -> Option<(f64, [&'a Point; 2])> {
        let parts = (MIN_PARTS..=PARTS).rev().find_map(|count| self.parts(points, count))?;
        let (&(low, first), &(high, last)) = (parts.first()?, parts.last()?);
        let steps = last.step.checked_sub(first.step).filter(|&it| it >= MIN_STEPS)?;
        let (rise, rate) = (high - low, (high - low) / steps as f64);

        // How far one level lies above another, and how far it would at that rate.
        let rises = |pair: &[Level]| {
            (pair[1].0 - pair[0].0, rate * pair[1].1.step.saturating_sub(pair[0].1.step) as f64)
        };
        let levels = Vec::from_iter(points.iter().map(|it| ((self.level)(it) as f64, it)));
        let noise = median(levels.windows(2).map(rises).map(|(seen, due)| (seen - due).abs()))?;
        let shares = Vec::from_iter(parts.windows(2).map(rises).map(|(seen, due)| seen / due));
        let is_steady = shares.iter().all(|&it| it >= 0.25) && shares.last() >= Some(&0.5);
        let end = self.parts(slice(points, 1.0 - 1.0 / PARTS as f64..1.0), 2).map(|it| rises(&it));
        let has_levelled =
            end.is_some_and(|(seen, due)| seen < due / 4.0 && due > MIN_RISE_IN_NOISE * noise);

        let least = if parts.len() < PARTS { MIN_SHORT_RISE } else { MIN_RISE };
        let is_near =
            (self.room)(last).is_some_and(|(room, _)| (room as f64) < NEAR_IN_RISES * rise);
        let is_large =
            rise >= least.max(MIN_RISE_IN_NOISE * noise) && (rise >= MIN_SHARE * low || is_near);
        (is_steady && !has_levelled && is_large).then_some((rise, [first, last]))
    }

    /// The median level and the middle of each of `count` equal parts, unless one has no point.
    fn parts<'a>(&self, points: &'a [Point], count: usize) -> Option<Vec<Level<'a>>> {
        let parts = (0..count).map(|index| {
            let part =
                slice(points, index as f64 / count as f64..(index + 1) as f64 / count as f64);
            let middle = part.get(part.len() / 2)?;
            let mut levels = Vec::from_iter(part.iter().map(self.level));
            Some((*levels.select_nth_unstable(part.len() / 2).1 as f64, middle))
        });
        parts.collect()
    }

    /// With the figures of the rank that grows fastest.
    fn finding(&self, leaks: &[Leak], run: &Run) -> Option<Finding> {
        let worst = leaks.iter().max_by(|a, b| a.per_step.total_cmp(&b.per_step))?;
        let (first, last, host) =
            (worst.points.first()?, worst.points.last()?, &worst.timeline.identity.host);
        let ranks = BTreeSet::from_iter(leaks.iter().map(|it| it.timeline.rank()));
        let mut text = format!(
            "{}: {} grows by {} a step, from {} at step {} to {} at step {}",
            wording::who(&[worst.timeline.rank()].into(), Some(host)),
            self.whose,
            bytes(worst.per_step as u64),
            bytes((self.level)(first)),
            number(first.step),
            bytes((self.level)(last)),
            number(last.step),
        );
        text += &match ranks.len() {
            1 => ".".to_owned(),
            count => format!(", the fastest of {count} such ranks."),
        };
        let mut evidence = Evidence::from([
            ("bytes_per_step", worst.per_step),
            ("bytes", (self.level)(last) as f64),
        ]);
        evidence.memory = memory::curve(worst.points, usize::MAX, self.level);

        if let Some((room, whose)) = (self.room)(last) {
            let sharing =
                leaks.iter().filter(|it| self.is_shared && it.timeline.identity.host == *host);
            let ms = room as f64 / sharing.map(|it| it.per_ms).sum::<f64>().max(worst.per_ms);
            let step = last.step.saturating_add((ms * worst.per_ms / worst.per_step) as u64);
            text += &format!(
                " At that rate the {whose}'s limit is reached {} later, near step {}.",
                millis(ms),
                number(step)
            );
            let figures =
                [("room_bytes", room as f64), ("ms_to_limit", ms), ("limit_step", step as f64)];
            evidence.figures.extend(Evidence::from(figures).figures);
        }
        Some(Finding {
            kind: Kind::MemoryGrowth,
            ranks: ranks.into_iter().collect(),
            first_step: Some(first.step),
            last_step: Some(last.step),
            cause: Cause::Memory,
            lost_ms: 0.0,
            text,
            evidence,
            advice: Some((self.advice)(run)),
        })
    }
}
