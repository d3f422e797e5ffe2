//! The stacks of a survey, in the forms in which they are grouped.

use std::collections::{BTreeMap, BTreeSet};

use dyn_prof_os::{counters, host};
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::stacks::{RankStacks, Stack};
use serde::Serialize;

use super::roles::Role;
use super::survey::{Process, Survey};

/// The threads of processes that are no ranks, nor their workers, which are in one place.
#[derive(Debug, Serialize)]
pub struct OtherGroup<'a> {
    pub role: Role,
    pub pids: BTreeSet<u32>,
    pub threads: usize,
    #[serde(flatten)]
    pub stack: &'a Stack,
}

/// What the ranks that could be read would have answered, but for their steps and collectives.
pub fn rank_stacks(survey: &Survey) -> Vec<RankStacks> {
    let (id, ranks) = (Id::fresh(), survey.ranks());
    let stopped = ranks.iter().filter(|it| counters::is_stopped(it.1.pid));
    let stopped = Vec::from_iter(stopped.map(|it| it.0));
    let stacks = |(rank, process): (u32, &Process)| {
        let kept = survey.processes.iter().filter(|it| it.rank == Some(rank));
        RankStacks {
            format: FORMAT,
            id: id.clone(),
            why: None,
            rank,
            host: host::name().to_owned(),
            pid: process.pid,
            token: process.pid.into(),
            step: 0,
            in_step_ms: 0.0,
            threads: process.threads.clone(),
            stepping: (process.threads.first().map_or(0, |it| it.ident), process.state),
            workers: kept.filter_map(|it| it.worker.clone()).collect(),
            process_groups: Vec::new(),
            stopped_ranks: stopped.clone(),
            error: None,
        }
    };
    ranks.into_iter().filter(|it| it.1.error.is_none()).map(stacks).collect()
}

/// Launchers first, and main threads first among each role's.
pub fn other_groups(survey: &Survey) -> Vec<OtherGroup<'_>> {
    let is_shown =
        |it: &&Process| it.role == Role::Rank || it.role == Role::Worker && it.rank.is_some();
    let mut members: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    for process in survey.processes.iter().filter(|it| !is_shown(it)) {
        for stack in process.threads.iter().map(|it| &it.stack) {
            members.entry((process.role, !stack.main, stack)).or_default().push(process.pid);
        }
    }
    let groups = members.into_iter().map(|((role, _, stack), pids)| OtherGroup {
        role,
        threads: pids.len(),
        pids: pids.into_iter().collect(),
        stack,
    });
    groups.collect()
}
