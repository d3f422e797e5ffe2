//! What changed between two captures, which may differ in their numbers of ranks and steps.

use std::collections::BTreeMap;

use serde::Serialize;

use super::model::{Breakdown, Rank, Summary, Total};

/// Times on the mean rank, before and after. Lists of names start with the largest change.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Changes {
    /// What the times are per: `step`, or `trace` if any trace has no steps.
    pub per: &'static str,
    /// The mean step, and then its parts.
    pub step: Vec<Change>,
    pub ops: Vec<Change>,
    pub kernels: Vec<Change>,
    /// The user's ranges.
    pub ranges: Vec<Change>,
}

/// One time in both captures. It is 0 in one that lacks the name.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Change {
    /// What took the time.
    pub name: String,
    pub before_us: f64,
    /// In the other capture.
    pub after_us: f64,
}

impl Change {
    pub fn growth_us(&self) -> f64 {
        self.after_us - self.before_us
    }
}

type Times<'a> = Vec<(&'a str, f64)>;

impl Changes {
    /// Compares `after` with its baseline, `before`.
    pub fn between(before: &Summary, after: &Summary) -> Self {
        let sides = [&before.ranks[..], &after.ranks[..]];
        let has_steps = sides.into_iter().flatten().all(|rank| !rank.steps.is_empty());
        let compare = |times| compare(sides, has_steps, times);
        let by_size = |mut changes: Vec<Change>| {
            changes.sort_by(|a, b| b.growth_us().abs().total_cmp(&a.growth_us().abs()));
            changes
        };
        Self {
            per: if has_steps { "step" } else { "trace" },
            step: if has_steps { compare(step_times) } else { Vec::new() },
            ops: by_size(compare(|it| it.ops.iter().map(|op| (&*op.name, op.self_us)).collect())),
            kernels: by_size(compare(|it| times(&it.kernels))),
            ranges: by_size(compare(|it| times(&it.ranges))),
        }
    }
}

/// The names come in the order in which they are first met.
fn compare(sides: [&[Rank]; 2], per_step: bool, times: fn(&Rank) -> Times<'_>) -> Vec<Change> {
    let (mut places, mut sums) = (BTreeMap::new(), Vec::new());
    for (side, ranks) in sides.into_iter().enumerate() {
        for rank in ranks {
            let repeats = ranks.len() * if per_step { rank.steps.len() } else { 1 };
            for (name, micros) in times(rank) {
                let place = *places.entry(name).or_insert_with(|| {
                    sums.push((name, [0.0; 2]));
                    sums.len() - 1
                });
                sums[place].1[side] += micros / repeats as f64;
            }
        }
    }
    let change = |(name, [before_us, after_us]): (&str, [f64; 2])| Change {
        name: name.to_owned(),
        before_us,
        after_us,
    };
    sums.into_iter().map(change).collect()
}

fn step_times(rank: &Rank) -> Times<'_> {
    let parts = rank.steps.iter().flat_map(|step| {
        let parts = Breakdown::NAMES.into_iter().zip(step.breakdown.parts());
        [("step", step.ms)].into_iter().chain(parts)
    });
    parts.map(|(name, ms)| (name, ms * 1e3)).collect()
}

fn times(totals: &[Total]) -> Times<'_> {
    totals.iter().map(|total| (&*total.name, total.total_us)).collect()
}
