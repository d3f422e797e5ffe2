//! Status as users get it. What the processes tell each other has more keys, which may change.

use std::path::PathBuf;

use serde::Serialize;

use crate::status::{JobStatus, MemoryUse, RankStatus, StaleHost, State};

/// A rank's record, with the keys that it has in `dyn-prof status --json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub status: State,
    pub step: u64,
    /// The first step of the running or next capture, once that is known.
    pub start_step: Option<u64>,
    /// The first step that this capture does not record, once that is known.
    pub stop_step: Option<u64>,
    /// The median time of its recent steps.
    pub step_ms: Option<f64>,
    /// How long it has been in this step.
    pub in_step_ms: f64,
    /// Whether that is so long that it may be hung.
    pub overdue: bool,
    /// How long ago all this was so. Only the figures of other hosts and containers are ever old.
    pub age_ms: f64,
    pub memory: MemoryUse,
    /// Why and where it is held, while it is.
    pub pause: Option<Paused>,
    /// The id of the capture that runs, or whose start step the ranks have agreed on.
    pub capture: Option<String>,
    /// The ids of the requests that it has yet to write a receipt for.
    pub owes: Vec<String>,
    pub dir: Option<PathBuf>,
    /// The number of ranks in the job, if this one knows.
    pub world_size: Option<u32>,
    /// How often the monitor looks at the files.
    pub poll_interval_ms: Option<u64>,
    /// What is wrong with the config file, or with a rank's output.
    pub last_error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Paused {
    /// What holds it, for a person.
    pub why: String,
    /// The module, if it is held within its step and not before it.
    pub module: Option<String>,
    /// How much longer it may last, unless its lease is renewed.
    pub lease_left_ms: f64,
}

/// A job, as `dyn-prof status --json` shows it. [`JobStatus`] describes the keys.
#[derive(Debug, Serialize)]
pub struct Job {
    dir: PathBuf,
    world_size: u32,
    poll_interval_ms: u64,
    last_error: Option<String>,
    ranks: Vec<Status>,
    stale: Vec<StaleHost>,
    warnings: Vec<String>,
}

pub fn job(job: &JobStatus) -> Job {
    let ranks = ranks(job);
    let JobStatus { dir, world_size, poll_interval_ms, last_error, stale, warnings, .. } =
        job.clone();
    Job { dir, world_size, poll_interval_ms, last_error, ranks, stale, warnings }
}

/// What users get of the live ranks of `job`.
pub fn ranks(job: &JobStatus) -> Vec<Status> {
    job.ranks.iter().map(|it| rank(it.clone(), Some(job))).collect()
}

/// What users get of `rank`, which is in no `job` before `init`.
pub fn rank(rank: RankStatus, job: Option<&JobStatus>) -> Status {
    let record = rank.record;
    Status {
        rank: record.rank,
        host: rank.host,
        pid: record.pid,
        status: record.status,
        step: rank.step,
        start_step: record.start_step,
        stop_step: record.stop_step,
        step_ms: rank.step_ms,
        in_step_ms: rank.in_step_ms,
        overdue: rank.overdue,
        age_ms: rank.age_ms,
        memory: rank.memory,
        pause: record.pause_state.pause.map(|pause| Paused {
            why: pause.why,
            module: pause.module,
            lease_left_ms: rank.lease_left_ms.unwrap_or_default(),
        }),
        capture: record.capture.map(|id| id.to_string()),
        owes: record.pending.iter().map(ToString::to_string).collect(),
        dir: job.map(|job| job.dir.clone()),
        world_size: record.world_size,
        poll_interval_ms: job.map(|job| job.poll_interval_ms),
        last_error: job.and_then(|job| job.last_error.clone()).or(record.error),
    }
}
