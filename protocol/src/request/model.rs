//! The request: every key of `profiler_config.json`, with its default.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{CrosscheckOptions, DumpOptions};

/// A request for one capture.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Request {
    /// What to capture.
    pub task: Task,
    /// 0 is off, -1 is as soon as all ranks can start the same step, N is step N, and "first" is
    /// the step with which the job begins.
    pub start_step: Start,
    /// Steps to run the profiler before recording.
    pub warmup: u64,
    /// Steps to record.
    pub active: u64,
    /// Record for this long instead of for `active` steps.
    pub duration_ms: Option<u64>,
    /// Whether `rank_list` counts.
    pub is_rank: bool,
    /// The ranks that capture, when `is_rank` is true.
    pub rank_list: Vec<u32>,
    /// The devices to record. Null is all that the job has.
    pub activities: Option<Vec<Activity>>,
    /// Where results go. Null is `captures/` in the control directory.
    pub prof_dir: Option<PathBuf>,
    /// Record the shapes of operators' inputs.
    pub record_shapes: bool,
    /// Record allocations and frees of tensors.
    pub profile_memory: bool,
    /// Sample Python stacks.
    pub with_stack: bool,
    /// Estimate the floating-point operations of each operator.
    pub with_flops: bool,
    /// Record the module hierarchy.
    pub with_modules: bool,
    /// Copied into the trace and the receipt.
    pub metadata: Map<String, Value>,
    /// Write a summary beside the trace.
    pub analyse: bool,
    /// Accepted for torch_npu's sake: analysis never blocks the job.
    pub async_mode: bool,
    /// Marker filters, and options for torch_npu.
    pub experimental_config: Map<String, Value>,
    /// What a capture may use before it is cut short.
    pub limits: Limits,
    /// How the trace is compressed.
    pub compression: Compression,
    /// Where the profiler is stopped and its trace exported.
    pub export: Export,
    /// Detach CUPTI afterwards, which may slow the job's steps while it is attached.
    pub detach_cupti: bool,
    /// What the task `dump` records.
    pub dump: DumpOptions,
    /// What the task `crosscheck` checks.
    pub crosscheck: CrosscheckOptions,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            task: Task::Profile,
            start_step: Start::Off,
            warmup: 0,
            active: 1,
            duration_ms: None,
            is_rank: false,
            rank_list: Vec::new(),
            activities: None,
            prof_dir: None,
            record_shapes: false,
            profile_memory: false,
            with_stack: false,
            with_flops: false,
            with_modules: false,
            metadata: Map::new(),
            analyse: false,
            async_mode: false,
            experimental_config: Map::new(),
            limits: Limits::default(),
            compression: Compression::None,
            export: Export::Background,
            detach_cupti: false,
            dump: DumpOptions::default(),
            crosscheck: CrosscheckOptions::default(),
        }
    }
}

impl Request {
    /// The ranks that capture, or `None` for all.
    pub fn ranks(&self) -> Option<&[u32]> {
        self.is_rank.then_some(&self.rank_list)
    }

    /// Whether `rank` captures.
    pub fn selects(&self, rank: u32) -> bool {
        self.ranks().is_none_or(|ranks| ranks.contains(&rank))
    }

    /// The step after which there is nothing left to record, however long the window.
    pub fn last_step(&self) -> Option<u64> {
        self.dump.named_steps().filter(|_| self.task == Task::Dump).map(|steps| *steps.end())
    }

    /// Where it starts if it was saved before a job that begins with `step`, if it does.
    pub fn start_in_new_job(&self, step: u64) -> Option<u64> {
        let named = self.dump.named_steps().filter(|_| self.task == Task::Dump);
        match self.start_step {
            Start::Off => None,
            Start::First => Some(step),
            Start::At(start) => (start >= step).then_some(start),
            Start::Soon => named.filter(|it| *it.end() >= step).map(|it| step.max(*it.start())),
        }
    }
}

/// What a capture produces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Task {
    /// A trace of where the time goes.
    Profile,
    /// The statistics or values of the tensors that modules and operators take and give.
    Dump,
    /// A verdict on each operator's result, from a rerun in a wider type.
    Crosscheck,
}

/// Each task, as a request names it.
pub(super) const TASKS: &[(&str, Task)] =
    &[("profile", Task::Profile), ("dump", Task::Dump), ("crosscheck", Task::Crosscheck)];

/// When a capture starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(from = "WrittenStart", into = "WrittenStart")]
pub enum Start {
    /// Never: the file asks for nothing.
    Off,
    /// As soon as all ranks can start the same step.
    Soon,
    /// At this step, which is at least 1.
    At(u64),
    /// At the step with which the job begins: 0, or that of its checkpoint.
    First,
}

/// A [`Start`] as a file has it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
enum WrittenStart {
    First,
    #[serde(untagged)]
    Number(i64),
}

impl From<WrittenStart> for Start {
    fn from(written: WrittenStart) -> Self {
        match written {
            WrittenStart::First => Self::First,
            WrittenStart::Number(number) => number.into(),
        }
    }
}

impl From<i64> for Start {
    fn from(number: i64) -> Self {
        match u64::try_from(number) {
            Ok(0) => Self::Off,
            Ok(step) => Self::At(step),
            Err(_) => Self::Soon,
        }
    }
}

impl From<Start> for WrittenStart {
    fn from(start: Start) -> Self {
        match start {
            Start::Off => Self::Number(0),
            Start::Soon => Self::Number(-1),
            Start::At(step) => Self::Number(step.try_into().unwrap_or(i64::MAX)),
            Start::First => Self::First,
        }
    }
}

/// A kind of device whose work is recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Activity {
    /// The host.
    Cpu,
    /// NVIDIA and AMD GPUs.
    Cuda,
    /// Ascend devices.
    Npu,
    /// Intel GPUs.
    Xpu,
}

/// What a capture may use, on each rank.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Limits {
    /// Seconds of warm-up and recording.
    pub max_seconds: f64,
    /// MiB by which the process may grow.
    pub max_memory_mb: f64,
    /// MiB of results.
    pub max_disk_mb: f64,
    /// MiB of earlier captures in the results directory, above which a new one is refused.
    pub max_total_mb: f64,
    /// Delete the oldest captures to stay under `max_total_mb`, instead of refusing.
    pub delete_oldest: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_seconds: 600.0,
            max_memory_mb: 4096.0,
            max_disk_mb: 2048.0,
            max_total_mb: 102_400.0,
            delete_oldest: false,
        }
    }
}

/// How a trace is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Plain JSON.
    None,
    /// `.json.gz`, which trace viewers open directly.
    Gzip,
    /// `.json.zst`, which is smaller and faster.
    Zstd,
}

/// Where the profiler is stopped and its trace exported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Export {
    /// Off the training thread, as far as the framework allows.
    Background,
    /// On the training thread, through the framework's public calls alone.
    Plain,
}
