//! What stays behind: the bytes that steps allocate and that are still there a whole step later.
//!
//! Much outlives its own step and no more, such as the last loss. And much is made once, such as a
//! cache. So the last step is not judged, and a line counts only if it leaves something again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::blocks::Replay;
use super::log::{LineId, Log};
use crate::finding::Frame;

/// A line that leaves this much counts if it does so in two steps, and any other in half of them.
const LARGE_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    /// The job's line that allocated it.
    #[serde(flatten)]
    pub frame: Frame,
    pub bytes_per_step: u64,
    /// Most of what it is.
    pub kind: Kind,
    /// For a graph, the line that adds its last node, which is where a loss is made or added up.
    pub graph_ends_at: Option<Frame>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Tensors,
    DeviceTensors,
    /// NumPy's.
    Arrays,
    PythonObjects,
    /// Those of C++, as the nodes of an autograd graph are.
    NativeObjects,
}

/// One allocation, or a sample that stands for several small ones.
#[derive(Debug, Clone, Copy)]
pub struct Object {
    pub kind: Kind,
    pub bytes: u64,
    pub is_sample: bool,
    pub line: Option<LineId>,
    /// In Unix time.
    pub at_ns: u64,
}

#[derive(Default)]
struct Left {
    bytes: u64,
    steps: BTreeSet<usize>,
    /// When the latest that is no sample was allocated.
    latest_ns: Option<u64>,
}

pub(super) fn find(log: &Log, Replay { blocks, steps, forward_passes_ns }: &Replay) -> Vec<Growth> {
    let judged = steps.len().saturating_sub(1);
    let kept = blocks.iter().filter(|it| it.freed_at.is_none() && !it.used_as.is_models_own());
    let tensors = kept.filter_map(|block| {
        let kind = if block.is_on_device { Kind::DeviceTensors } else { Kind::Tensors };
        let (line, at_ns) = block.birth.map(|it| (it.line, log.events[it.at].0))?;
        Some(Object { kind, bytes: block.bytes, is_sample: false, line, at_ns })
    });
    // A step may end between a loss and the line that adds it up, but a forward pass cannot begin there.
    let is_judged = |ns: &&u64| steps.last().is_some_and(|last| **ns < last.1);
    let graphs_end_ns = forward_passes_ns.iter().rfind(is_judged).copied().unwrap_or(u64::MAX);
    let mut all = BTreeMap::<_, Left>::new();
    for Object { kind, bytes, is_sample, line, at_ns } in tensors.chain(log.objects.iter().copied())
    {
        let step = steps.partition_point(|it| it.1 <= at_ns).checked_sub(1);
        if let Some(step) = step.filter(|&it| it < judged) {
            let left = all.entry((line, kind)).or_default();
            left.bytes += bytes;
            left.steps.insert(step);
            left.latest_ns =
                left.latest_ns.max((!is_sample && at_ns < graphs_end_ns).then_some(at_ns));
        }
    }
    all.retain(|_, left| left.is_steady(judged));

    let nodes =
        all.iter().filter(|((line, kind), _)| *kind == Kind::NativeObjects && line.is_some());
    let end = nodes.filter_map(|((line, _), left)| Some((left.latest_ns?, *line))).max();
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for ((line, kind), left) in &all {
        lines.entry((*line, *kind == Kind::DeviceTensors)).or_default().push((left, *kind));
    }
    let growth = lines.into_iter().filter_map(|((line, _), kinds)| {
        let &(_, kind) = kinds.iter().max_by_key(|(left, _)| left.bytes)?;
        let has_nodes =
            kinds.iter().any(|it| it.1 == Kind::NativeObjects && it.0.latest_ns.is_some());
        Some(Growth {
            frame: log.frame(line),
            bytes_per_step: kinds.iter().map(|(left, _)| left.bytes).sum::<u64>() / judged as u64,
            kind,
            graph_ends_at: end
                .filter(|_| has_nodes && line.is_some())
                .map(|(_, line)| log.frame(line)),
        })
    });
    let mut growth = Vec::from_iter(growth);
    growth.sort_by_key(|it| Reverse(it.bytes_per_step));
    growth
}

impl Left {
    fn is_steady(&self, judged: usize) -> bool {
        let needed = if self.bytes >= LARGE_BYTES { 2 } else { judged.div_ceil(2).max(3) };
        // What a queue or a prefetch holds is from the latest steps alone.
        let is_old = self.steps.first().is_some_and(|&first| first <= judged / 3);
        is_old && self.steps.len() >= needed.min(judged)
    }
}
