//! A summary, in the shape of its JSON.

use serde::{Deserialize, Serialize};

use crate::finding::Finding;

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
pub struct Rank {
    /// Its rank, if it says.
    pub rank: Option<u32>,
    pub file: String,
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
    /// How the device spent its time, if it ran a kernel.
    pub device: Option<Device>,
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
        super::median(self.steps.iter().map(measure))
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
