//! A history that is kept at hand, for a view that asks about one part after another.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::OnceLock;

use super::attempt::Attempt;
use super::lateness::Lateness;
use super::logged::Logged;
use super::plot::Plot;
use super::timeline::Timeline;
use crate::finding::Frame;
use crate::history::Window;

/// How many steps beside some others stand for the ordinary ones.
const ORDINARY_STEPS: u64 = 500;

/// Its attempts are counted from 1, as findings count them.
#[derive(Debug)]
pub struct Timelines {
    all: Vec<Timeline>,
    logged: Vec<Logged>,
    /// Of each attempt, from the first plot on.
    lateness: OnceLock<Vec<Lateness>>,
}

impl Timelines {
    pub fn new(all: Vec<Timeline>, logged: Vec<Logged>) -> Self {
        Self { all, logged, lateness: OnceLock::new() }
    }

    pub fn plot(&self, attempt: usize, steps: RangeInclusive<u64>, width: usize) -> Option<Plot> {
        let of_all = || Attempt::all_of(&self.all).iter().map(Lateness::of).collect();
        let lateness = self.lateness.get_or_init(of_all).get(attempt.checked_sub(1)?)?;
        Plot::new(&self.attempt(attempt)?, &self.logged, lateness, steps, width)
    }

    /// The median time of the attempt's last steps.
    pub fn latest_step_ms(&self, attempt: usize) -> Option<f64> {
        let attempt = self.attempt(attempt)?;
        let Range { start, end } = attempt.warm_steps();
        let latest = start.max(end.saturating_sub(ORDINARY_STEPS))..end;
        Some(attempt.lead().usual(&latest, 1)?.median_ms)
    }

    /// The warm steps just before `steps`, or failing that just after them.
    pub fn beside(
        &self,
        attempt: usize,
        steps: &RangeInclusive<u64>,
    ) -> Option<RangeInclusive<u64>> {
        let warm = self.attempt(attempt)?.warm_steps();
        let (first, next) = (*steps.start(), steps.end().saturating_add(1));
        let before = warm.start.max(first.saturating_sub(ORDINARY_STEPS))..first.min(warm.end);
        let after = next.max(warm.start)..warm.end.min(next.saturating_add(ORDINARY_STEPS));
        let length = |it: &Range<u64>| it.end.saturating_sub(it.start);
        let chosen = if length(&before) * 10 >= length(&after) { before } else { after };
        (!chosen.is_empty()).then(|| chosen.start..=chosen.end - 1)
    }

    /// Where the samples of `steps` are, for `ranks` or else for all.
    pub fn windows(
        &self,
        attempt: usize,
        steps: &RangeInclusive<u64>,
        ranks: &[u32],
    ) -> Vec<Window> {
        let timelines = self.attempt(attempt).map(|it| it.timelines).unwrap_or_default();
        let chosen =
            timelines.into_iter().filter(|it| ranks.is_empty() || ranks.contains(&it.rank()));
        let us = |ms: f64| (ms * 1e3).round() as u64;
        let window = |it: &Timeline| Window {
            rank: it.rank(),
            token: it.identity.token,
            wall_us: us(it.wall_ms.start)..us(it.wall_ms.end),
            steps: steps.clone(),
        };
        chosen.map(window).collect()
    }

    /// Where each rank raised or was last seen, with the ranks that were there.
    pub fn last_stacks(&self, attempt: usize) -> BTreeMap<Vec<Frame>, Vec<u32>> {
        let mut stacks = BTreeMap::<_, Vec<_>>::new();
        for timeline in self.attempt(attempt).iter().flat_map(|it| &it.timelines) {
            stacks.entry(timeline.end().frames).or_default().push(timeline.rank());
        }
        stacks
    }

    fn attempt(&self, number: usize) -> Option<Attempt<'_>> {
        Attempt::all_of(&self.all).into_iter().nth(number.checked_sub(1)?)
    }
}
