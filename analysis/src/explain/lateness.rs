//! Which ranks the others waited for, and in which steps.
//!
//! In a synchronous job all ranks' steps are equally long. For a slow step, the ranks are those that
//! a finding would blame. For ordinary steps, they are those that did more work of their own.

use std::collections::BTreeMap;
use std::ops::Range;

use super::attempt::Attempt;
use super::breakdown::Breakdown;
use super::columns::Columns;
use super::slow_steps;
use super::timeline::Timeline;
use crate::activity::Role;
use crate::statistics::{lower_median, median};

/// As a share of the usual step. Samples are too few to show less.
const MIN_SHARE: f64 = 0.2;
/// Ordinary steps are judged in blocks of this long, since a shorter time has too few samples.
const BLOCK_MS: f64 = 30e3;
const MAX_BLOCKS: u64 = 250;

#[derive(Debug)]
pub struct Lateness(Vec<Delay>);

#[derive(Debug)]
struct Delay {
    /// The rank's place among the attempt's.
    index: usize,
    steps: Range<u64>,
    /// Of the usual step.
    share: f64,
}

impl Lateness {
    pub fn of(attempt: &Attempt) -> Self {
        let (lead, warm) = (attempt.lead(), attempt.warm_steps());
        let count = ((lead.start_of(warm.end) - lead.start_of(warm.start)) / BLOCK_MS) as u64;
        let length = (warm.end - warm.start).div_ceil(count.clamp(1, MAX_BLOCKS)).max(1);
        let starts = warm.clone().step_by(length as usize);
        let blocks = starts.map(|first| first..first.saturating_add(length).min(warm.end));
        Self(blocks.flat_map(|it| in_block(attempt, it)).chain(in_slow_steps(attempt)).collect())
    }

    /// A row, a column, and the largest share of any rank in that row.
    pub fn cells(&self, columns: &Columns, per_row: usize) -> Vec<(usize, usize, f32)> {
        let mut cells = BTreeMap::<_, f32>::new();
        for Delay { index, steps, share } in &self.0 {
            for column in columns.of(steps.clone()) {
                let most = cells.entry((index / per_row, column)).or_default();
                *most = most.max(*share as f32);
            }
        }
        cells.into_iter().map(|((row, column), share)| (row, column, share)).collect()
    }
}

fn in_slow_steps(attempt: &Attempt) -> Vec<Delay> {
    let mut delays = Vec::new();
    // Nobody has waited for what all ranks did.
    let is_of_some = |ranks: &[u32]| ranks.len() < attempt.world_size();
    for it in slow_steps::incidents(attempt).iter().filter(|it| is_of_some(&it.verdict.ranks)) {
        let share = it.slow.excess_ms() / it.slow.usual.median_ms;
        let index = |rank: &u32| attempt.timelines.binary_search_by_key(rank, |it| it.rank()).ok();
        let delay = |index| Delay { index, steps: it.slow.step..it.slow.step + 1, share };
        delays.extend(it.verdict.ranks.iter().filter_map(index).map(delay));
    }
    delays
}

fn in_block(attempt: &Attempt, steps: Range<u64>) -> Vec<Delay> {
    let ordinary = |it: &Timeline| {
        let all = Breakdown::new(it, &steps, |stretch| it.as_slow(stretch).is_none());
        (all.steps > 0.0).then(|| (all.step_ms(|it| it.role() == Role::Own), all.step_ms(|_| true)))
    };
    let times = Vec::from_iter(attempt.timelines.iter().map(|it| ordinary(it)));
    let known = || times.iter().flatten();
    // The lower, so that one of two ranks can be late in full.
    let usual = lower_median(known().map(|it| it.0)).zip(median(known().map(|it| it.1)));
    let delay = |(index, time): (usize, &Option<(f64, f64)>)| {
        let ((own_ms, _), (usual_own_ms, step_ms)) = time.zip(usual)?;
        let share = (own_ms - usual_own_ms) / step_ms;
        (share >= MIN_SHARE).then(|| Delay { index, steps: steps.clone(), share })
    };
    times.iter().enumerate().filter_map(delay).collect()
}
