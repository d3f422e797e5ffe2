//! A rank's answer to a request.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use dyn_prof_analysis::memory::Report;
use dyn_prof_os::host;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::Display;

use crate::FORMAT;
use crate::id::Id;
use crate::message::{CaptureSpec, Cause};
use crate::request::TaskKind;

pub const SUFFIX: &str = ".receipt.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// All that was asked for was recorded, and checked.
    Done,
    /// A limit, or the job's exit, ended it early.
    Truncated,
    /// Someone took the request back.
    Cancelled,
    /// Its start step never came.
    Missed,
    Failed,
}

/// The content of `rank<R>.receipt.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub format: u32,
    pub id: Id,
    pub task: TaskKind,
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub outcome: Outcome,
    /// Why, unless it is done.
    pub reason: Option<String>,
    pub first_step: Option<u64>,
    /// The last recorded step, inclusive.
    pub last_step: Option<u64>,
    /// Whether this rank kept to the steps that the ranks agreed on.
    pub lockstep: bool,
    /// The results, by absolute path.
    pub files: Vec<PathBuf>,
    /// How long starting and finishing held the job.
    pub stall_ms: f64,
    pub warnings: Vec<String>,
    pub backend: Option<String>,
    /// The number of events in the trace.
    pub events: Option<u64>,
    /// The size of the trace on disk.
    pub bytes: Option<u64>,
    pub step_ms_before: Option<f64>,
    /// The median time of the recorded steps.
    pub step_ms_during: Option<f64>,
    /// What fired, if a trigger made the request.
    pub trigger: Option<Cause>,
    #[serde(default)]
    pub metadata: Map<String, Value>,
    /// What a dump or an operator check left out, so as not to hold the job.
    pub shed: Option<Shed>,
    /// What an operator check found.
    #[serde(flatten)]
    pub checks: Option<Checks>,
    /// What a capture of memory found: the first rows of its file.
    #[serde(flatten)]
    pub memory: Option<Report>,
}

/// Counts of what was asked for and left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shed {
    /// Tensors that have no file or checksum, and checked calls that were not saved.
    pub values: u64,
    /// Tensors whose entries have no statistics for them.
    pub statistics: u64,
    /// A dump's entries, and checked calls that have no rows in the details.
    pub entries: u64,
}

impl fmt::Display for Shed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts =
            [("values", self.values), ("statistics", self.statistics), ("entries", self.entries)];
        let parts =
            counts.iter().filter(|it| it.1 > 0).map(|(kind, count)| format!("{kind} ({count})"));
        f.write_str(&parts.collect::<Vec<_>>().join(" and "))
    }
}

/// What came of the calls in an operator check.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    /// Those that got a verdict.
    pub checked: u64,
    /// Those of them that were wrong.
    pub mismatch_count: u64,
    /// The first of those.
    pub mismatches: Vec<Mismatch>,
    /// Those that cannot be checked, or were not chosen.
    pub skipped: u64,
    pub skipped_reasons: BTreeMap<String, u64>,
    /// Those that the reference gave no verdict on.
    pub dropped: u64,
    pub dropped_reasons: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    /// Such as `aten.addmm.default`.
    pub op: String,
    pub step: u64,
    /// The path of the innermost module that was running.
    pub module: Option<String>,
    /// `forward` or `backward`.
    pub direction: String,
    pub output: usize,
    /// What is wrong with that.
    pub error: String,
    /// The largest error, as a share of the largest value.
    pub max_rel_error: f64,
    /// Where it was called from, innermost first.
    pub stack: Vec<String>,
    /// Where it is saved, if it is.
    pub file: Option<PathBuf>,
}

impl Receipt {
    /// This process's receipt for `spec`, with nothing recorded and nothing wrong yet.
    pub fn new(id: Id, spec: &CaptureSpec, rank: u32) -> Self {
        Self {
            format: FORMAT,
            id,
            task: spec.request.task,
            rank,
            host: host::name().to_owned(),
            pid: std::process::id(),
            outcome: Outcome::Done,
            reason: None,
            first_step: None,
            last_step: None,
            lockstep: false,
            files: Vec::new(),
            stall_ms: 0.0,
            warnings: spec.warnings.clone(),
            backend: None,
            events: None,
            bytes: None,
            step_ms_before: None,
            step_ms_during: None,
            trigger: spec.trigger.clone(),
            metadata: spec.request.metadata.clone(),
            shed: None,
            checks: None,
            memory: None,
        }
    }

    /// Notes why the request is not done. A failure outranks other outcomes; no reason is lost.
    pub fn downgrade(&mut self, outcome: Outcome, reason: impl Into<String>) {
        let outranks = outcome == Outcome::Failed && self.outcome != Outcome::Failed;
        if self.outcome == Outcome::Done || outranks {
            self.outcome = outcome;
            self.warnings.extend(self.reason.replace(reason.into()));
        } else {
            self.warnings.push(reason.into());
        }
    }
}
