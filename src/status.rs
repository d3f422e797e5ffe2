//! A rank's view of itself.

use std::path::PathBuf;

use dyn_prof_monitor::host;
use dyn_prof_monitor::segment::JobRecord;
use dyn_prof_monitor::status::{RankStatus, State};
use serde::Serialize;

/// This rank's record, with the keys of `dyn-prof status --json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The rank.
    pub rank: u32,
    /// The host that it runs on.
    pub host: String,
    /// Its process.
    pub pid: u32,
    /// What it is doing.
    pub status: State,
    /// The step that it is in.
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
    /// The id of the running capture.
    pub capture: Option<String>,
    /// The ids of the requests that it has yet to write a receipt for.
    pub owes: Vec<String>,
    /// The control directory.
    pub dir: Option<PathBuf>,
    /// The number of ranks in the job, if this one knows.
    pub world_size: Option<u32>,
    /// How often the monitor looks at the files.
    pub poll_interval_ms: Option<u64>,
    /// What is wrong with the config file, or with this rank's output.
    pub last_error: Option<String>,
}

impl Status {
    pub(crate) fn new(rank: RankStatus, job: Option<JobRecord>) -> Self {
        let record = rank.record;
        Self {
            rank: record.rank,
            host: host::name().to_owned(),
            pid: std::process::id(),
            status: record.status,
            step: rank.step,
            start_step: record.start_step,
            stop_step: record.stop_step,
            step_ms: rank.step_ms,
            in_step_ms: rank.in_step_ms,
            overdue: rank.overdue,
            capture: record.capture.map(|id| id.to_string()),
            owes: record.owes.iter().map(ToString::to_string).collect(),
            dir: job.as_ref().map(|job| job.dir.clone()),
            world_size: record.world_size,
            poll_interval_ms: job.as_ref().map(|job| job.poll_interval_ms),
            last_error: job.and_then(|job| job.last_error).or(record.error),
        }
    }
}
