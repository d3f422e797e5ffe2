//! A finding: something about a job that is worth acting on, and what shows it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What a rule has found. A rule is a pure function from evidence to findings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    /// The ranks at fault, and never those that only wait.
    pub ranks: Vec<u32>,
    /// The first step that shows it.
    pub first_step: Option<u64>,
    pub last_step: Option<u64>,
    /// Where the time went.
    pub cause: Cause,
    /// The time that it cost over those steps.
    pub lost_ms: f64,
    /// A plain sentence, with its numbers.
    pub text: String,
    pub evidence: Evidence,
    /// The next thing to do, if the rule knows one.
    pub advice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Progress stopped.
    Hang,
    /// A process ended before the job did, or by a signal or an exception.
    Death,
    /// One step, or a few, far above their neighbours. Repeats of one cause are one finding.
    SlowStep,
    /// From some step on, the job is slower.
    Slowdown,
    /// A number that the job logs has turned NaN.
    Nan,
    /// Memory rises step after step.
    MemoryGrowth,
    /// An allocation failed, and the job went on.
    OutOfMemory,
    /// The other ranks wait for one.
    Straggler,
    /// A rank waits for its data.
    InputBound,
    /// No computation hides the collectives.
    CommunicationBound,
    /// The device waits for the host.
    HostBound,
    /// One module takes far longer than its like, or much of the step.
    SlowModule,
    /// A function of the job's takes much of the step, outside any operator.
    SlowLine,
    /// The host waits for the device, which then waits for the host.
    DeviceSync,
    /// Copies to or from pageable memory hold up the device.
    UnpinnedCopies,
    /// Kernels take less time to run than to launch.
    SmallKernels,
}

/// Where lost time went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Waiting for a data loader.
    Data,
    /// Files or the network.
    Io,
    Gc,
    Compile,
    /// Waiting for a core.
    Cpu,
    /// Paging, or the device allocator's retries.
    Memory,
    Device,
    /// A function of the job's own.
    Code,
    /// Our own capture or pause.
    DynProf,
    /// Waiting for a collective, with no rank late.
    Communication,
    /// The evidence does not say.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// Measurements, by name.
    pub figures: BTreeMap<String, f64>,
    /// Where the code was, innermost call first.
    pub frames: Vec<Frame>,
    /// For a finding about memory, its course: steps, each with its bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<(u64, u64)>,
}

impl<const N: usize> From<[(&str, f64); N]> for Evidence {
    fn from(figures: [(&str, f64); N]) -> Self {
        Self { figures: figures.map(|(name, it)| (name.to_owned(), it)).into(), ..Self::default() }
    }
}

/// A call that has not returned.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The function, with its class from Python 3.11 on.
    pub function: String,
    pub file: String,
    /// The line that it is at, unless the instruction there has none.
    pub line: Option<u32>,
}

impl Frame {
    /// "save (train.py:88)".
    pub fn brief(&self) -> String {
        let line = self.line.map(|it| format!(":{it}")).unwrap_or_default();
        match self.file_name() {
            "" => self.function.clone(),
            file => format!("{} ({file}{line})", self.function),
        }
    }

    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_in_function_of(&self, other: &Self) -> bool {
        self.function == other.function && self.file == other.file
    }

    /// As torch names a call in a trace: "train.py(88): save".
    pub fn event_name(&self) -> String {
        format!("{}({}): {}", self.file, self.line.unwrap_or(0), self.function)
    }

    pub fn from_event_name(name: &str) -> Option<Self> {
        let (place, function) = name.rsplit_once("): ")?;
        let (file, line) = place.rsplit_once('(')?;
        let line = Some(line.parse().ok()?).filter(|&it| it > 0);
        Some(Self { function: function.into(), file: file.into(), line })
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "File {}, line {}, in {}", self.file, self.line.unwrap_or(0), self.function)
    }
}

impl Finding {
    /// Its title and its body.
    pub fn sentence(&self) -> String {
        format!("{}: {}", self.title(), self.body())
    }

    pub fn title(&self) -> &'static str {
        match self.kind {
            Kind::Hang => "Hang",
            Kind::Death => "Death",
            Kind::SlowStep => "Slow step",
            Kind::Slowdown => "Slowdown",
            Kind::Nan => "NaN",
            Kind::MemoryGrowth => "Memory growth",
            Kind::OutOfMemory => "Out of memory",
            Kind::Straggler => "Straggler",
            Kind::InputBound => "Input-bound",
            Kind::CommunicationBound => "Communication-bound",
            Kind::HostBound => "Host-bound",
            Kind::SlowModule => "Slow module",
            Kind::SlowLine => "Slow line",
            Kind::DeviceSync => "Synchronisation",
            Kind::UnpinnedCopies => "Unpinned copies",
            Kind::SmallKernels => "Small kernels",
        }
    }

    /// Counted from 1. Only a job that has several has it in the evidence.
    pub fn attempt(&self) -> usize {
        self.evidence.figures.get("attempt").map_or(1, |&it| it as usize)
    }

    /// Its text, and then its advice.
    pub fn body(&self) -> String {
        self.advice.iter().fold(self.text.clone(), |text, advice| format!("{text} {advice}"))
    }
}
