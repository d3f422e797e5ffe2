//! What stays behind: the bytes that steps allocate and that are still there a whole step later.
//!
//! Much outlives its own step and no more, such as the last loss. And much is made once, such as a
//! cache. So the last step is not judged, and a line counts only if it leaves something again.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::blocks::Replay;
use super::log::{Levels, LineId, Log, Site};
use crate::finding::Frame;

/// A line that leaves this much counts if it does so in two steps, and any other in half of them.
const LARGE_BYTES: u64 = 1 << 20;
/// What a line must leave in each step, if less might be no leak.
const DOUBTFUL_BYTES: u64 = 64 << 10;
/// The same for the process as a whole, whose heap also grows as it fragments.
const UNTRACKED_BYTES: u64 = 256 << 10;
/// More than a device's allocator keeps of one allocation, with its stack, while it is recorded.
const HISTORY_BYTES: u64 = 4 << 10;
/// Fewer rises in a row happen by chance, where batches differ in size.
const MIN_RISES: usize = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    /// The job's line that allocated it.
    #[serde(flatten)]
    pub frame: Frame,
    /// If that is within a model, the line that called the model.
    pub called_from: Option<Frame>,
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
    /// In shared memory.
    SharedTensors,
    /// NumPy's.
    Arrays,
    PythonObjects,
    /// Those of C++, as the nodes of an autograd graph are.
    NativeObjects,
    /// RAM that no allocation of the capture accounts for.
    Untracked,
}

/// One allocation, or a sample that stands for several small ones.
#[derive(Debug, Clone, Copy)]
pub struct Object {
    pub kind: Kind,
    pub bytes: u64,
    pub is_sample: bool,
    pub site: Site,
    /// In Unix time.
    pub at_ns: u64,
}

#[derive(Default)]
struct Left {
    bytes: u64,
    /// The bytes from each step that has left any.
    steps: BTreeMap<usize, u64>,
    /// The bytes under each [`Site::caller`].
    callers: BTreeMap<Option<LineId>, u64>,
    /// The part of `bytes` that samples stand for.
    sampled_bytes: u64,
    /// When the latest that is no sample was allocated.
    latest_ns: Option<u64>,
}

type Lefts = BTreeMap<(Option<LineId>, Kind), Left>;

pub(super) fn find(log: &Log, replay: &Replay) -> Vec<Growth> {
    let judged = replay.steps.len().saturating_sub(1);
    let mut all = survivors(log, replay, judged);
    let has_graph = log.reachable.has_old_graph;
    all.retain(|&(_, kind), left| left.is_steady(judged) && left.matters(kind, judged, has_graph));
    // The history of a device's allocator, which the capture has turned on, is made of these too.
    all.retain(|&(_, kind), _| kind != Kind::NativeObjects || has_graph || log.device.is_none());
    for (key, rise) in rises(log, replay) {
        all.entry(key).or_insert(Left { bytes: rise * judged as u64, ..Left::default() });
    }

    let nodes =
        all.iter().filter(|((line, kind), _)| *kind == Kind::NativeObjects && line.is_some());
    let end = nodes.filter_map(|((line, _), left)| Some((left.latest_ns?, *line))).max();
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for ((line, kind), left) in &all {
        lines.entry((*line, *kind == Kind::DeviceTensors)).or_default().push((left, *kind));
    }
    let growth = lines.into_iter().filter_map(|((line, _), kinds)| {
        let &(most, kind) = kinds.iter().max_by_key(|(left, _)| left.bytes)?;
        let caller = most.callers.iter().max_by_key(|it| it.1).and_then(|it| *it.0);
        let has_nodes =
            kinds.iter().any(|it| it.1 == Kind::NativeObjects && it.0.latest_ns.is_some());
        Some(Growth {
            frame: log.frame(line),
            called_from: caller.map(|it| log.frame(Some(it))),
            bytes_per_step: kinds.iter().map(|(left, _)| left.bytes).sum::<u64>() / judged as u64,
            kind,
            graph_ends_at: end
                .filter(|_| has_graph && has_nodes && line.is_some())
                .map(|(_, line)| log.frame(line)),
        })
    });
    let mut growth = Vec::from_iter(growth);
    growth.extend(
        [untracked(log, replay, &growth), shared(log, replay.steps.len())].into_iter().flatten(),
    );
    growth.sort_by_key(|it| Reverse(it.bytes_per_step));
    growth
}

/// What the first `judged` steps allocated, and is still there.
fn survivors(log: &Log, replay: &Replay, judged: usize) -> Lefts {
    let Replay { steps, forward_passes_ns, .. } = replay;
    let kept = tensors(log, replay).filter_map(|(it, freed_ns)| freed_ns.is_none().then_some(it));
    // A step may end between a loss and the line that adds it up, but a forward pass cannot begin there.
    let is_judged = |ns: &&u64| steps.last().is_some_and(|last| **ns < last.1);
    let graphs_end_ns = forward_passes_ns.iter().rfind(is_judged).copied().unwrap_or(u64::MAX);
    let mut all = Lefts::new();
    for Object { kind, bytes, is_sample, site, at_ns } in kept.chain(log.objects.values().copied())
    {
        let step = steps.partition_point(|it| it.1 <= at_ns).checked_sub(1);
        if let Some(step) = step.filter(|&it| it < judged) {
            let left = all.entry((site.line, kind)).or_default();
            *left.callers.entry(site.caller).or_default() += bytes;
            left.bytes += bytes;
            *left.steps.entry(step).or_default() += bytes;
            left.sampled_bytes += if is_sample { bytes } else { 0 };
            left.latest_ns =
                left.latest_ns.max((!is_sample && at_ns < graphs_end_ns).then_some(at_ns));
        }
    }
    all
}

/// What each line adds in a step, if it adds about that in each. This finds a result that is
/// replaced by a longer one, as with `torch.cat`, of which no block is ever old.
fn rises(log: &Log, replay: &Replay) -> Levels {
    let begun = |ns| replay.steps.partition_point(|it| it.1 <= ns);
    // As each step ends.
    let mut levels = Vec::from_iter(log.object_levels.iter().skip(1).cloned());
    for (Object { kind, bytes, site, at_ns, .. }, freed_ns) in tensors(log, replay) {
        let life = begun(at_ns)..freed_ns.map_or(usize::MAX, begun);
        for level in levels.iter_mut().take(life.end.saturating_sub(1)).skip(life.start.max(1) - 1)
        {
            *level.entry((site.line, kind)).or_default() += bytes;
        }
    }
    let keys = levels.first().into_iter().flat_map(Levels::keys);
    let steady = keys.filter(|key| key.1 != Kind::NativeObjects).filter_map(|key| {
        let levels = levels.iter().map(|it| it.get(key).copied()).collect::<Option<Vec<_>>>()?;
        Some((*key, even_rise(&levels)?))
    });
    steady.collect()
}

/// The mean rise from one level to the next, if each is about that.
fn even_rise(levels: &[u64]) -> Option<u64> {
    let rises = levels.windows(2).map(|it| it[1].checked_sub(it[0])).collect::<Option<Vec<_>>>()?;
    let mean = rises.iter().sum::<u64>().checked_div(rises.len() as u64)?;
    let is_even = rises.iter().all(|it| it.abs_diff(mean) <= mean / 2);
    (mean > 0 && rises.len() >= MIN_RISES && is_even).then_some(mean)
}

/// A rise in RAM that is well above what the lines leave: in a buffer that was allocated earlier
/// and is being filled, or in a library's own allocations.
fn untracked(log: &Log, replay: &Replay, lines: &[Growth]) -> Option<Growth> {
    let on_host = lines.iter().filter(|it| it.kind != Kind::DeviceTensors);
    let known: u64 = on_host.map(|it| it.bytes_per_step).sum();
    let rest = even_rise(log.resident_levels.get(1..)?)?.checked_sub(known)?;
    let on_device = replay.blocks.iter().filter(|it| it.is_on_device && it.birth.is_some()).count();
    let history = HISTORY_BYTES * (on_device / replay.steps.len().max(1)) as u64;
    (rest >= (UNTRACKED_BYTES + history).max(known))
        .then(|| Growth::without_line("<unknown>", Kind::Untracked, rest))
}

/// Those that the steps have made, but for the model's own, each with when it was freed.
fn tensors<'a>(
    log: &'a Log,
    replay: &'a Replay,
) -> impl Iterator<Item = (Object, Option<u64>)> + 'a {
    replay.blocks.iter().filter(|it| !it.used_as.is_models_own()).filter_map(|block| {
        let kind = if block.is_on_device { Kind::DeviceTensors } else { Kind::Tensors };
        let (site, at_ns) = block.birth.map(|it| (it.site, log.events[it.at].0))?;
        let object = Object { kind, bytes: block.bytes, is_sample: false, site, at_ns };
        Some((object, block.freed_at.map(|at| log.events[at].0)))
    })
}

/// Batches from loader workers that the job keeps. Another process has allocated them.
fn shared(log: &Log, steps: usize) -> Option<Growth> {
    let (count, bytes) = log.reachable.more_shared;
    (steps > MIN_RISES && count + 1 >= steps).then(|| {
        Growth::without_line("<loader workers>", Kind::SharedTensors, bytes / steps as u64)
    })
}

impl Growth {
    fn without_line(name: &str, kind: Kind, bytes_per_step: u64) -> Self {
        let frame = Frame { function: name.into(), file: String::new(), line: None };
        Self { frame, called_from: None, bytes_per_step, kind, graph_ends_at: None }
    }
}

impl Left {
    fn is_steady(&self, judged: usize) -> bool {
        let needed = if self.bytes >= LARGE_BYTES { 2 } else { judged.div_ceil(2).max(3) };
        // What a queue or a prefetch holds is from the latest steps alone.
        let is_old = self.steps.keys().next().is_some_and(|&first| first <= judged / 3);
        is_old && self.steps.len() >= needed.min(judged)
    }

    /// Whether every step has left some, and most have left half of the mean.
    fn is_even(&self, judged: usize) -> bool {
        let is_fair = |bytes: &&u64| **bytes * 2 * judged as u64 >= self.bytes;
        self.steps.len() == judged && self.steps.values().filter(is_fair).count() * 2 > judged
    }

    /// A few samples can be chance, and libraries keep a little of their own in bounded logs.
    fn matters(&self, kind: Kind, judged: usize, has_graph: bool) -> bool {
        let is_certain = match kind {
            Kind::NativeObjects => has_graph && self.sampled_bytes < self.bytes,
            // Older Pythons keep frames and caches for each function, most from the first step.
            Kind::PythonObjects if !self.is_even(judged) => false,
            _ => self.sampled_bytes < self.bytes / 2,
        };
        is_certain || self.bytes >= DOUBTFUL_BYTES * judged as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Event, Place, Report, Reserved};

    /// Each of five steps has 1,000 short-lived tensors, keeps 1 MB in C++, and grows by `rise`.
    fn kinds(is_on_device: bool, rise: u64) -> Vec<Kind> {
        let device = is_on_device.then(|| ("cuda:0".to_owned(), Reserved::default()));
        let mut log = Log { device, resident_levels: vec![0], ..Log::default() };
        let (place, site) = (Place { address: 1, is_on_device }, Site::default());
        for step in 0..5 {
            let pair =
                [Event::Allocated { place, bytes: 8, site }, Event::Freed { place, bytes: 8 }];
            let events = [Event::Step(step)].into_iter().chain(pair.repeat(1000));
            log.events.extend((step * 10_000..).zip(events));
            let (kind, at_ns) = (Kind::NativeObjects, step * 10_000 + 1);
            log.objects.insert(
                step as usize,
                Object { kind, bytes: 1 << 20, is_sample: false, site, at_ns },
            );
            log.resident_levels.push(step * rise);
        }
        Report::of(log).unwrap().growth.iter().map(|it| it.kind).collect()
    }

    #[test]
    fn small_objects_that_are_mostly_from_one_step_are_no_leak() {
        let matters = |bytes: [u64; 4]| {
            let (steps, bytes) = ((0..).zip(bytes).collect(), bytes.iter().sum());
            Left { steps, bytes, ..Left::default() }.matters(Kind::PythonObjects, 4, false)
        };
        assert!(!matters([11_000, 900, 900, 900]));
        assert!(matters([2000, 900, 700, 900]));
    }

    #[test]
    fn the_history_of_a_devices_allocator_is_no_leak() {
        assert_eq!(kinds(false, 1 << 20), [Kind::NativeObjects]);
        assert_eq!(kinds(true, 1 << 20), []);
        assert_eq!(kinds(true, 9 << 20), [Kind::Untracked]);
    }
}
