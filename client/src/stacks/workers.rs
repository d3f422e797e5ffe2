//! Loader workers with equal stacks, put together.

use std::collections::{BTreeMap, BTreeSet};

use dyn_prof_protocol::stacks::{Frame, RankStacks};
use serde::Serialize;

/// The workers whose main threads are in one place.
#[derive(Debug, Serialize)]
pub struct WorkerGroup<'a> {
    pub ranks: BTreeSet<u32>,
    pub pids: Vec<u32>,
    /// Whether they are at a batch.
    pub loading: bool,
    /// Empty if they could not be read.
    pub frames: &'a [Frame],
}

/// Those that are at a batch come first, and among them the rare.
pub fn group_workers<'a>(ranks: impl IntoIterator<Item = &'a RankStacks>) -> Vec<WorkerGroup<'a>> {
    let mut groups = BTreeMap::new();
    for rank in ranks {
        for worker in &rank.workers {
            let group = groups.entry(&worker.frames).or_insert_with(|| WorkerGroup {
                ranks: BTreeSet::new(),
                pids: Vec::new(),
                loading: worker.is_loading(),
                frames: &worker.frames,
            });
            group.ranks.insert(rank.rank);
            group.pids.push(worker.pid);
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|it| (!it.loading, it.pids.len(), it.ranks.first().copied()));
    groups
}
