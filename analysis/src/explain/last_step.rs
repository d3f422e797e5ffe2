//! The step that a process never ended, and whether the process is still there.

use crate::finding::Frame;
use crate::history::{Measure, Snapshot, Span, Symbols};

#[derive(Debug, Default)]
pub struct LastStep {
    pub step: u64,
    /// For how long it was recorded.
    pub ms: f64,
    /// For how much of that its GPU is known to have been busy.
    pub gpu_busy_ms: f64,
    /// The latest two.
    pub snapshots: Vec<Snapshot>,
    /// Where the stepping thread was last seen.
    pub frames: Vec<Frame>,
}

impl LastStep {
    pub fn of(last: &Span, symbols: &Symbols) -> Self {
        let is_open = last.steps == 0;
        let sample = last.samples.iter().max_by_key(|it| (it.offset, it.us));
        let sampled = || {
            sample
                .iter()
                .flat_map(|it| symbols.calls(it.stack))
                .map(|it| symbols.frame(it))
                .collect()
        };
        Self {
            step: last.next_step(),
            ms: if is_open { last.wall_us as f64 / 1e3 } else { 0.0 },
            gpu_busy_ms: last.usage.get(Measure::DeviceBusyUs) as f64 / 1e3,
            frames: last.snapshots.last().map_or_else(sampled, |it| it.stepping.frames.clone()),
            snapshots: last.snapshots.clone(),
        }
    }
}

/// What a reader knows of a process beyond its history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Presence {
    /// Or not known to be gone.
    #[default]
    Alive,
    Gone,
    /// It is gone, and its cgroup has counted an OOM kill since its last record.
    OomKilled,
}
