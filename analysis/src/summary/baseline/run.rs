//! One side of a comparison: a capture, or a run's history.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use crate::excerpt::{Calls, Excerpt};
use crate::finding::Frame;
use crate::summary::model::{Breakdown, Rank, Summary};
use crate::words;
use crate::work::{Folder, Work};

const MIN_CALLS: u64 = 30;

/// Times on the mean rank, by what took them.
pub type Times<K> = IndexMap<K, Time>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Time {
    pub per_step_us: f64,
    pub per_trace_us: f64,
}

#[derive(Debug, Default)]
pub struct Run {
    /// Each step's time on the mean rank.
    pub(super) step_ms: BTreeMap<u64, f64>,
    pub(super) parts: Times<String>,
    pub(super) modules: Times<String>,
    pub(super) lines: Times<Frame>,
    pub(super) ops: Times<String>,
    pub(super) kernels: Times<String>,
    pub(super) ranges: Times<String>,
    /// The median time of each operator that ran often, in `per_trace_us`.
    pub(super) median_op_us: Times<String>,
    /// How much of the step the host's speed at running torch decides.
    pub(super) share_in_torch: f64,
    lacks_steps: bool,
    ranks: BTreeSet<u32>,
    world_size: Option<u32>,
    /// Whatever else about its recording changes its times.
    conditions: BTreeSet<String>,
}

impl Run {
    pub fn of_capture(Summary { ranks, .. }: &Summary) -> Self {
        let steps = ranks.iter().flat_map(|it| &it.steps).map(|it| (it.step, it.ms));
        let mut run = Self { step_ms: means(steps), ..Self::default() };
        for rank in ranks {
            run.add(rank, ranks.len());
        }
        run
    }

    /// The steps of `excerpt`, which is of one attempt, and its samples if it has any.
    pub fn of_history(excerpt: &Excerpt, calls: Option<&Calls>) -> Self {
        let steps = excerpt.tracks.iter().flat_map(|it| it.undisturbed_steps());
        let mut run = Self {
            step_ms: means(steps.map(|(step, us)| (step, us as f64 / 1e3))),
            ranks: excerpt.ranks(),
            world_size: excerpt.tracks.iter().filter_map(|it| it.identity.world_size).max(),
            ..Self::default()
        };
        let step_us = run.step_ms.values().sum::<f64>() * 1e3 / run.step_ms.len().max(1) as f64;
        run.parts.insert("step".into(), Time { per_step_us: step_us, ..Time::default() });

        let Some(calls) = calls else { return run };
        let samples = || calls.groups.iter().flat_map(|it| &it.us);
        let sampled_us: f64 = samples().map(|(_, &us)| us as f64).sum();
        let mut folder = Folder::new(run.ranks.len() > 1);
        for (&(stack, state), &us) in samples() {
            let frames = Vec::from_iter(calls.frames(stack).into_iter().rev());
            if let Some(line) = folder.fold(&frames, state).0.into_iter().next() {
                run.lines.entry(line).or_default().per_step_us += us as f64 / sampled_us * step_us;
            }
        }
        run
    }

    pub(super) fn has_steps(&self) -> bool {
        !self.lacks_steps && !self.step_ms.is_empty()
    }

    /// How this baseline and `after` were not recorded alike.
    pub(super) fn difference_from(&self, after: &Self) -> Option<String> {
        let mut differences = Vec::new();
        for (one, other, name) in [(self, after, "the baseline"), (after, self, "the later one")] {
            let only = Vec::from_iter(one.conditions.difference(&other.conditions).map(|it| &**it));
            if !only.is_empty() {
                differences.push(format!("only {name} was recorded with {}", only.join(" and ")));
            }
        }
        let sizes = self.world_size.zip(after.world_size).filter(|(old, new)| old != new);
        if let Some((old, new)) = sizes {
            differences
                .push(format!("the baseline's job had {old} ranks, and the later one's {new}"));
        } else if self.ranks != after.ranks && !self.ranks.is_empty() && !after.ranks.is_empty() {
            let [old, new] = [self, after].map(|it| words::some_ranks(it.ranks.iter().copied()));
            differences.push(format!("the baseline has {old}, and the later one has {new}"));
        }
        (!differences.is_empty()).then(|| differences.join("; "))
    }

    fn add(&mut self, rank: &Rank, count: usize) {
        fn add<K: Eq + std::hash::Hash>(
            times: &mut Times<K>,
            each: Time,
            more: impl Iterator<Item = (K, f64)>,
        ) {
            for (name, us) in more {
                let time = times.entry(name).or_default();
                time.per_step_us += us * each.per_step_us;
                time.per_trace_us += us * each.per_trace_us;
            }
        }
        self.lacks_steps |= rank.steps.is_empty();
        self.ranks.extend(rank.rank);
        self.world_size = self.world_size.max(rank.world_size);
        self.conditions.extend(rank.options.iter().cloned());
        self.conditions.extend(rank.device.map(|_| "a device's kernels".to_owned()));

        let per_trace_us = 1.0 / count as f64;
        let each =
            Time { per_trace_us, per_step_us: per_trace_us / rank.steps.len().max(1) as f64 };
        let parts = rank.steps.iter().flat_map(|step| {
            let parts = Breakdown::NAMES.into_iter().zip(step.breakdown.parts());
            [("step", step.ms)].into_iter().chain(parts)
        });
        add(&mut self.parts, each, parts.map(|(name, ms)| (name.into(), ms * 1e3)));
        let called = rank.modules.iter().filter(|it| it.calls > 0);
        add(&mut self.modules, each, called.map(|it| (it.title().into(), it.self_us)));
        add(&mut self.lines, each, rank.lines.iter().map(|it| (it.frame.clone(), it.total_us)));
        add(&mut self.ops, each, rank.ops.iter().map(|it| (it.name.clone(), it.self_us)));
        let frequent = rank.ops.iter().filter(|it| it.count >= MIN_CALLS && it.median_us > 0.0);
        add(&mut self.median_op_us, each, frequent.map(|it| (it.name.clone(), it.median_us)));
        self.share_in_torch += share_in_torch(rank) / count as f64;
        for (times, totals) in
            [(&mut self.kernels, &rank.kernels), (&mut self.ranges, &rank.ranges)]
        {
            add(times, each, totals.iter().map(|it| (it.name.clone(), it.total_us)));
        }
    }
}

fn share_in_torch(rank: &Rank) -> f64 {
    let is_torchs = |name: &str| name.starts_with("aten::") || name.starts_with("autograd::");
    let operators = rank.ops.iter().filter(|it| rank.device.is_none() && is_torchs(&it.name));
    let around =
        [Work::Framework, Work::Launches].into_iter().filter_map(|it| rank.other_us.get(&it));
    let us = operators.map(|it| it.self_us).chain(around.copied()).sum::<f64>();
    (us / 1e3 / rank.steps.iter().map(|it| it.ms).sum::<f64>()).min(1.0)
}

fn means(steps: impl Iterator<Item = (u64, f64)>) -> BTreeMap<u64, f64> {
    let mut sums = BTreeMap::<_, (f64, f64)>::new();
    for (step, ms) in steps {
        let (sum, count) = sums.entry(step).or_default();
        (*sum, *count) = (*sum + ms, *count + 1.0);
    }
    sums.into_iter().map(|(step, (sum, count))| (step, sum / count)).collect()
}
