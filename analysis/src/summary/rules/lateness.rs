//! Finds the ranks that the others wait for.
//!
//! A collective ends on all ranks together, so the one that comes last spends the least time in
//! it. That compares only lengths, each measured by one host's clock, and never two hosts' times.

use crate::statistics::median;
use crate::summary::model::{Rank, Step};

/// The first is not judged, since ranks take unequal times to start their profilers.
const MIN_STEPS: usize = 3;
/// A lag under a few of the scheduler's time slices says nothing about the rank.
const MIN_LAG_MS: f64 = 10.0;
const MIN_SHARE_OF_STEP: f64 = 0.15;
/// Noise makes some rank late in every step, but seldom the same one.
const MIN_SHARE_OF_STEPS: f64 = 0.8;
/// So ranks that take turns must be later than that, in half of the steps and in this many.
const MIN_TURN_SHARE_OF_STEP: f64 = 0.3;
const MIN_TURN_LAG_MS: f64 = 20.0;
const MIN_TURNS: usize = 3;

pub enum Lateness {
    One(Straggler),
    Turns(Turns),
}

impl Lateness {
    pub fn straggler(&self) -> Option<u32> {
        if let Self::One(it) = self { Some(it.rank) } else { None }
    }
}

pub struct Turns {
    pub late: Vec<Turn>,
    pub judged_steps: usize,
    pub step_ms: f64,
}

/// The latest rank in one step.
pub struct Turn {
    pub step: u64,
    /// Its place among the ranks.
    pub index: usize,
    pub lag_ms: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Straggler {
    pub rank: u32,
    /// How much longer the others spend in collectives, in the median step.
    pub lag_ms: f64,
    pub step_ms: f64,
    /// How much longer than the others it waits for data, in the median step.
    pub extra_data_ms: f64,
    pub late_steps: usize,
    pub judged_steps: usize,
    pub first_step: u64,
    pub last_step: u64,
}

/// Why the ranks cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unseen {
    #[error("the traces do not each have a rank of their own; give those of one capture")]
    Ranks,
    #[error("not every trace holds collectives")]
    Collectives,
    #[error("that takes {MIN_STEPS} steps that all ranks recorded; capture with --active 5")]
    Steps,
}

/// One step on all ranks.
struct Round<'a> {
    steps: Vec<&'a Step>,
    usual_ms: f64,
    usual_wait_ms: f64,
    usual_data_ms: f64,
}

/// `ranks` are in order.
pub fn find(ranks: &[Rank]) -> Result<Option<Lateness>, Unseen> {
    let [first, _, ..] = ranks else { return Ok(None) };
    let numbers: Option<Vec<u32>> = ranks.iter().map(|it| it.rank).collect();
    let numbers = numbers.filter(|it| it.is_sorted_by(|a, b| a < b)).ok_or(Unseen::Ranks)?;
    if ranks.iter().any(|it| it.collectives.is_empty()) {
        return Err(Unseen::Collectives);
    }
    let rounds: Vec<_> = first.steps.iter().filter_map(|it| Round::of(ranks, it.step)).collect();
    if rounds.len() < MIN_STEPS {
        return Err(Unseen::Steps);
    }
    let late = numbers.iter().enumerate().filter_map(|(at, &rank)| judge(rank, at, &rounds[1..]));
    let straggler = late.max_by(|a, b| a.lag_ms.total_cmp(&b.lag_ms));
    Ok(straggler.map(Lateness::One).or_else(|| turns(&rounds[1..]).map(Lateness::Turns)))
}

fn turns(rounds: &[Round<'_>]) -> Option<Turns> {
    let late = Vec::from_iter(rounds.iter().filter_map(|round| {
        let waits = round.steps.iter().map(|it| it.collective_ms).enumerate();
        let (index, wait_ms) = waits.min_by(|a, b| a.1.total_cmp(&b.1))?;
        let lag_ms = round.usual_wait_ms - wait_ms;
        let is_late = lag_ms >= MIN_TURN_LAG_MS.max(MIN_TURN_SHARE_OF_STEP * round.usual_ms);
        is_late.then_some(Turn { step: round.steps[index].step, index, lag_ms })
    }));
    let is_often = late.len() >= MIN_TURNS.max(rounds.len().div_ceil(2));
    let step_ms = median(rounds.iter().map(|it| it.usual_ms))?;
    (is_often && late.iter().any(|it| it.index != late[0].index)).then_some(Turns {
        late,
        judged_steps: rounds.len(),
        step_ms,
    })
}

impl<'a> Round<'a> {
    fn of(ranks: &'a [Rank], step: u64) -> Option<Self> {
        let own = |rank: &'a Rank| {
            rank.steps.get(rank.steps.binary_search_by_key(&step, |it| it.step).ok()?)
        };
        let steps: Vec<_> = ranks.iter().map(own).collect::<Option<_>>()?;
        // A straggler has the least wait and the most data time, and must not set the standard.
        let sorted = |measure: fn(&Step) -> f64| {
            let mut values: Vec<_> = steps.iter().copied().map(measure).collect();
            values.sort_by(f64::total_cmp);
            values.into_iter()
        };
        Some(Self {
            usual_ms: median(sorted(|it| it.ms))?,
            usual_wait_ms: median(sorted(|it| it.collective_ms).skip(1))?,
            usual_data_ms: median(sorted(|it| it.breakdown.data_ms).rev().skip(1))?,
            steps,
        })
    }
}

/// Judges `rank`, which is at `index` in each of the `rounds`.
fn judge(rank: u32, index: usize, rounds: &[Round<'_>]) -> Option<Straggler> {
    let lag = |it: &Round<'_>| it.usual_wait_ms - it.steps[index].collective_ms;
    let extra_data = |it: &Round<'_>| it.steps[index].breakdown.data_ms - it.usual_data_ms;
    let is_late = |it: &&Round<'_>| lag(it) >= MIN_LAG_MS.max(MIN_SHARE_OF_STEP * it.usual_ms);
    let late_steps = rounds.iter().filter(is_late).count();
    if (late_steps as f64) < MIN_SHARE_OF_STEPS * rounds.len() as f64 {
        return None;
    }
    Some(Straggler {
        rank,
        lag_ms: median(rounds.iter().map(lag))?,
        step_ms: median(rounds.iter().map(|it| it.usual_ms))?,
        extra_data_ms: median(rounds.iter().map(extra_data))?,
        late_steps,
        judged_steps: rounds.len(),
        first_step: rounds.first()?.steps[index].step,
        last_step: rounds.last()?.steps[index].step,
    })
}
