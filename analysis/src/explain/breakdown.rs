//! Where one rank's time went over some steps, and how that differs from what it is compared with.

use std::ops::Range;

use strum::{EnumCount, VariantArray};

use super::pool::Share;
use super::stretch::Stretch;
use super::timeline::Timeline;
use crate::activity::{Activity, Role};
use crate::finding::{Cause, Frame};
use crate::history::{Measure, Usage};
use crate::ownership::own_frames;
use crate::statistics::median;

#[derive(Clone)]
pub struct Breakdown<'a> {
    pub timeline: &'a Timeline,
    pub steps: f64,
    /// Each with the share of it that counts.
    stretches: Vec<(&'a Stretch, f64)>,
    totals_ms: [f64; Activity::COUNT],
}

impl<'a> Breakdown<'a> {
    pub fn new(
        timeline: &'a Timeline,
        steps: &Range<u64>,
        counts: impl Fn(&Stretch) -> bool,
    ) -> Self {
        let mut this = Self { timeline, steps: 0.0, stretches: Vec::new(), totals_ms: [0.0; _] };
        for (stretch, count) in timeline.stretches_of(steps).filter(|it| counts(it.0)) {
            let weight = count as f64 / stretch.steps as f64;
            this.steps += count as f64;
            this.stretches.push((stretch, weight));
            for share in &stretch.shares {
                this.totals_ms[share.activity as usize] += f64::from(share.ms) * weight;
            }
        }
        this
    }

    /// Without the slow steps that are told of by themselves.
    pub fn steady(timeline: &'a Timeline, steps: &Range<u64>) -> Self {
        Self::new(timeline, steps, |it| !timeline.is_notable(it))
    }

    pub fn total_ms(&self, counts: impl Fn(Activity) -> bool) -> f64 {
        Activity::VARIANTS
            .iter()
            .filter(|&&it| counts(it))
            .map(|&it| self.totals_ms[it as usize])
            .sum()
    }

    pub fn step_ms(&self, counts: impl Fn(Activity) -> bool) -> f64 {
        self.total_ms(counts) / self.steps.max(1.0)
    }

    /// Each with its time over all the steps.
    pub fn shares(&self) -> impl Iterator<Item = (&'a Share, f64)> {
        let weighed = |&(stretch, weight): &(&'a Stretch, f64)| {
            stretch.shares.iter().map(move |it| (it, f64::from(it.ms) * weight))
        };
        self.stretches.iter().flat_map(weighed)
    }

    /// The median of the stretches that have a reading of it, or 0.
    pub fn typical(&self, level: Measure) -> u64 {
        let readings = self.stretches.iter().map(|it| it.0.usage.get(level));
        median(readings.filter(|&it| it > 0).map(|it| it as f64)).unwrap_or(0.0) as u64
    }

    /// Of all the stretches that it has any part of.
    pub fn usage(&self) -> Usage {
        self.stretches.iter().flat_map(|it| it.0.usage.iter()).collect()
    }
}

/// Slow steps, against the same rank's usual ones or against another rank's.
pub struct Comparison<'a> {
    pub slow: Breakdown<'a>,
    pub usual: Breakdown<'a>,
}

/// Where most of an activity's excess was.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub share: Share,
    /// Whether nearly all of the excess is at places where the usual steps never are.
    pub is_new: bool,
}

impl Comparison<'_> {
    /// In each step.
    pub fn excess_ms(&self, counts: impl Fn(Activity) -> bool + Copy) -> f64 {
        self.excess(|it| it.total_ms(counts))
    }

    pub fn role_ms(&self, role: Role) -> f64 {
        self.excess_ms(|it| it.role() == role)
    }

    /// The activity that grew most, of those that count.
    pub fn main_activity(&self, counts: impl Fn(Activity) -> bool) -> Activity {
        let per_step = |it: &Breakdown| it.totals_ms.map(|ms| ms / it.steps.max(1.0));
        let (slow, usual) = (per_step(&self.slow), per_step(&self.usual));
        let grown = |it: Activity| (slow[it as usize] - usual[it as usize]).max(0.0);
        let counted = || Activity::VARIANTS.iter().copied().filter(|&it| counts(it));
        let of_cause = |cause| counted().filter(|it| it.cause() == cause).map(grown).sum::<f64>();
        let total: f64 = counted().map(grown).sum();
        // More work on a busy host also waits more for a core, and the work is what changed.
        let score = |&it: &Activity| {
            let is_clear = it.cause() != Cause::Cpu && of_cause(it.cause()) >= total / 3.0;
            (is_clear, of_cause(it.cause()), grown(it))
        };
        let scored = counted().filter(|&it| grown(it) > 0.0).map(|it| (score(&it), it));
        scored
            .reduce(|best, next| if next > best { next } else { best })
            .map_or(Activity::Unknown, |it| it.1)
    }

    /// The calls of the job's own at `place`, innermost first.
    pub fn frames(&self, place: Place) -> Vec<Frame> {
        let symbols = &self.slow.timeline.symbols;
        own_frames(&Vec::from_iter(symbols.calls(place.share.stack).map(|it| symbols.frame(it))))
    }

    /// How much `total` of the steps has grown, for each of them.
    pub fn excess(&self, total: impl Fn(&Breakdown) -> f64) -> f64 {
        total(&self.slow) / self.slow.steps.max(1.0)
            - total(&self.usual) / self.usual.steps.max(1.0)
    }

    /// How much `activity` has grown at `place`, for each step.
    pub fn excess_at(&self, place: Place, activity: Activity) -> f64 {
        let is_there = |it: &Share| (it.place, it.activity) == (place.share.place, activity);
        self.excess(|all| all.shares().filter(|it| is_there(it.0)).map(|it| it.1).sum())
    }

    pub fn place(&self, activity: Activity) -> Option<Place> {
        let mut places: Vec<(Share, f64, bool)> = Vec::new();
        for (share, ms) in
            self.slow.shares().filter(|it| it.0.activity == activity && it.0.stack.index() > 0)
        {
            match places.iter_mut().find(|it| it.0.place == share.place) {
                Some(known) => known.1 += ms / self.slow.steps,
                None => places.push((*share, ms / self.slow.steps, true)),
            }
        }
        for (share, ms) in self.usual.shares().filter(|it| it.0.stack.index() > 0) {
            if let Some(known) = places.iter_mut().find(|it| it.0.place == share.place) {
                known.1 -= if share.activity == activity { ms / self.usual.steps } else { 0.0 };
                known.2 = false;
            }
        }
        let sum = |only_new: bool| -> f64 {
            places.iter().filter(|it| it.2 || !only_new).map(|it| it.1.max(0.0)).sum()
        };
        // Too few samples of the usual steps make every place look new.
        let is_known = self.usual.shares().filter(|it| it.0.stack.index() > 0).count() >= 2;
        let is_new = is_known && sum(true) >= 0.8 * sum(false);
        places.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| Place { share: it.0, is_new })
    }
}
