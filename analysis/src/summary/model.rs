//! A summary, in the shape of its JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::finding::{Finding, Frame, Kind};
use crate::work::Work;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    /// One for each trace, in order of rank.
    pub ranks: Vec<Rank>,
    /// The rank that the others wait for.
    pub straggler: Option<u32>,
    /// What is worth acting on, in sentences.
    pub findings: Vec<String>,
    /// The same findings, whole. A stored summary may have only the sentences.
    #[serde(default)]
    pub finding_details: Vec<Finding>,
    /// What could not be judged across the ranks.
    pub warnings: Vec<String>,
}

/// One trace. Its lists of names start with the most costly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    /// Its rank, if it says.
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub file: String,
    /// What its profiler was asked for, such as `with_stack`.
    pub options: BTreeSet<String>,
    /// Its steps, in order.
    pub steps: Vec<Step>,
    /// The host's operators.
    pub ops: Vec<Op>,
    /// The device's kernels, those that communicate included.
    pub kernels: Vec<Total>,
    /// The kernels that communicate or, without any, the host's collectives.
    pub collectives: Vec<Total>,
    /// The user's own ranges.
    pub ranges: Vec<Total>,
    /// Each comes before those in it.
    pub modules: Vec<Module>,
    /// The time of the operators that are in none of those, such as an optimizer's.
    pub outside_modules_us: f64,
    pub functions: Vec<Function>,
    pub lines: Vec<Line>,
    /// What the steps' `other` was.
    pub other_us: BTreeMap<Work, f64>,
    /// In order.
    pub spikes: Vec<Spike>,
    /// There is one if it was recorded with `profile_memory`.
    pub memory: Option<Memory>,
    /// How the device spent its time, if it ran a kernel.
    pub device: Option<Device>,
    pub device_losses: Vec<DeviceLoss>,
    /// How long at least one collective was running.
    pub collective_us: f64,
    pub data_loader_us: f64,
    pub optimizer_us: f64,
    /// What is missing from these figures.
    pub warnings: Vec<String>,
}

impl Rank {
    /// The median of `measure` over its steps, if it has any.
    pub fn typical(&self, measure: impl Fn(&Step) -> f64) -> Option<f64> {
        crate::statistics::median(self.steps.iter().map(measure))
    }

    pub fn spike_in(&self, step: u64) -> Option<&Spike> {
        self.spikes.get(self.spikes.binary_search_by_key(&step, |it| it.step).ok()?)
    }

    /// The breakdown of its mean step, if it has any.
    pub fn mean_step(&self) -> Option<Breakdown> {
        let mean = |part: usize| {
            let sum: f64 = self.steps.iter().map(|it| it.breakdown.parts()[part]).sum();
            sum / self.steps.len() as f64
        };
        (!self.steps.is_empty()).then(|| std::array::from_fn(mean).into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The job's number for it.
    pub step: u64,
    /// How long it took on the host.
    pub ms: f64,
    /// How long a collective was running, behind computation or not.
    pub collective_ms: f64,
    /// Where `ms` went.
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

/// The parts of a step. Each moment counts in exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Breakdown {
    /// The device computes or copies; without one, an operator runs.
    pub compute_ms: f64,
    /// A collective runs, and no computation hides it.
    pub communication_ms: f64,
    /// The host is in a data loader, and no device is busy.
    pub data_ms: f64,
    /// The host is in an optimizer, and no device is busy.
    pub optimizer_ms: f64,
    /// The rest: Python, launches and sleep.
    pub other_ms: f64,
}

impl Breakdown {
    /// What to call each of [`Self::parts`].
    pub const NAMES: [&str; 5] = ["compute", "communication", "data", "optimizer", "other"];

    /// The parts, in milliseconds.
    pub fn parts(&self) -> [f64; 5] {
        [self.compute_ms, self.communication_ms, self.data_ms, self.optimizer_ms, self.other_ms]
    }
}

impl From<[f64; 5]> for Breakdown {
    fn from([compute_ms, communication_ms, data_ms, optimizer_ms, other_ms]: [f64; 5]) -> Self {
        Self { compute_ms, communication_ms, data_ms, optimizer_ms, other_ms }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Op {
    pub name: String,
    /// Its events in the trace.
    pub count: u64,
    /// `count`, less those where it only passes the call to its own overload, as torch counts.
    pub calls: u64,
    /// The time of those calls.
    pub total_us: f64,
    /// That time, less what they called.
    pub self_us: f64,
    /// The median event's time, from a sample of them.
    pub median_us: f64,
    /// Its floating-point operations, if the trace has shapes and it has a formula.
    pub flops: Option<f64>,
    /// The rate while it ran or, on a device, while its kernels did.
    pub flops_per_second: Option<f64>,
}

/// An `nn.Module`, with all that is in it. On a device, its time is that of its kernels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// As in `named_modules()`. Any model but the first has its class's name before that.
    pub name: String,
    pub parent: Option<String>,
    /// Empty for one that is never called, such as a list of blocks.
    pub class: String,
    /// How many numbers its parameters have.
    pub parameters: u64,
    pub calls: u64,
    pub forward_us: f64,
    pub backward_us: f64,
    /// Both of those, less the modules in it.
    pub self_us: f64,
    /// That time in the median step, by pass.
    pub typical_forward_us: f64,
    pub typical_backward_us: f64,
    /// Both passes on the host, and the part of that which is in operators.
    pub host_us: f64,
    pub operator_us: f64,
    /// Its time in collectives, which is in none of the above.
    pub communication_us: f64,
    pub flops: f64,
    /// The line of the job's where most of its own time on the host goes.
    pub line: Option<Frame>,
}

impl Module {
    /// Its name, which for a model itself is its class.
    pub fn title(&self) -> &str {
        if self.name.is_empty() { &self.class } else { &self.name }
    }
}

/// What the names of repeated blocks share: `layers.*.mlp`.
pub fn pattern(name: &str) -> String {
    let parts = name.split('.').map(|it| if it.parse::<u64>().is_ok() { "*" } else { it });
    Vec::from_iter(parts).join(".")
}

/// A line of the job's own, with the libraries that it calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    #[serde(flatten)]
    pub frame: Frame,
    /// How long it was the job's innermost.
    pub total_us: f64,
    /// How much of that is `other` and not a framework's, and how much is `data`.
    pub other_us: f64,
    pub data_us: f64,
    /// What it does for most of its time, unless that is to run operators.
    pub doing: Option<Work>,
    /// The job's own line that it is mostly called from.
    pub caller: Option<Frame>,
    /// The module that it runs in, or the [`pattern`] of several.
    pub module: Option<String>,
}

impl Line {
    /// It and its caller.
    pub fn frames(&self) -> Vec<Frame> {
        [&self.frame].into_iter().chain(&self.caller).cloned().collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub function: String,
    pub file: String,
    /// How long it was on the stack.
    pub total_us: f64,
    /// The sum of its lines' times.
    pub self_us: f64,
    /// Its lines' `other_us` in the median step.
    pub typical_other_us: f64,
    /// The same with the functions that it calls, and with their operators that are in no module.
    pub typical_outside_us: f64,
}

impl Function {
    pub fn frame(&self) -> Frame {
        Frame { function: self.function.clone(), file: self.file.clone(), line: None }
    }
}

/// What one step did that the median step does not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spike {
    pub step: u64,
    pub extra_ms: f64,
    /// Most of what that was, and where, innermost call first.
    pub doing: Option<Work>,
    pub frames: Vec<Frame>,
}

/// The tensors of one device. On the host, only those that were made under a profiler count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub device: String,
    pub peak_bytes: i64,
    pub peak_step: Option<u64>,
    pub peak_op: Option<String>,
    /// The most that a device's allocator had taken.
    pub reserved_bytes: Option<i64>,
    /// What was allocated, less what was freed.
    pub net_bytes: i64,
    pub largest: Vec<Allocation>,
}

/// Allocations of one size, by one operator in one module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub bytes: i64,
    pub count: u64,
    pub op: Option<String>,
    pub module: Option<String>,
    /// Where the nearest sample found the job, which for a quick operator may be another line.
    pub line: Option<Frame>,
}

/// The time that a device loses in one way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceLoss {
    pub kind: Kind,
    /// The operator, copy or kernel that loses most, and the line of the longest wait.
    pub name: String,
    pub line: Option<Frame>,
    /// In the median step.
    pub typical_count: f64,
    pub typical_us: f64,
    pub total_us: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub name: String,
    pub count: u64,
    /// The sum of their lengths.
    pub total_us: f64,
}

/// The kernels, copies and memsets of all streams together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// From the first start to the last end.
    pub span_us: f64,
    /// How long at least one ran.
    pub busy_us: f64,
    /// How long none did.
    pub idle_us: f64,
    /// How long one ran that does not communicate.
    pub compute_us: f64,
    /// How long one ran that does.
    pub communication_us: f64,
    /// How long both kinds ran at once.
    pub overlap_us: f64,
}
