//! A hit, and the count of those that were not recorded.

use std::fmt;

use dyn_prof_analysis::conditions::Condition;
use serde::{Deserialize, Serialize};

use super::Action;

/// A watchpoint's condition held for a tensor.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub format: u32,
    pub step: u64,
    pub rank: u32,
    /// The tensor, such as `blocks.0.up.output.0`.
    pub name: String,
    pub condition: String,
    pub threshold: f64,
    /// What was measured. For NaN and infinity, how many there are.
    pub actual: f64,
    /// The same in words.
    pub detail: String,
    pub module: String,
    /// The name of the call in a dump.
    pub entry: String,
    pub watchpoint: String,
    /// What was done about it.
    pub action: Action,
    /// In how many steps it has held for this tensor.
    pub times: u64,
    /// Whether it is a NaN or an infinity that came from weights which already held one, or from
    /// another rank.
    pub inherited: bool,
    /// Whether it came from another rank, within the step.
    #[serde(default)]
    pub received: bool,
    /// The operator that made it, if one stands out.
    #[serde(default)]
    pub operator: Option<String>,
    /// How far apart the steps are that its watchpoint looks at.
    #[serde(default)]
    pub every: u64,
    pub host: String,
    pub pid: u32,
    /// Where the module was called from, innermost first.
    pub stack: Vec<String>,
    /// The innermost of those frames that is the job's own code, and no library's.
    #[serde(default)]
    pub line: Option<String>,
}

impl Hit {
    pub fn is_overflow(&self) -> bool {
        Condition::new(&self.condition, Default::default()).is_ok_and(|it| it.is_overflow())
    }
}

impl fmt::Display for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { step, rank, condition, name, detail, times, .. } = self;
        write!(f, "step {step}, rank {rank}: {condition} in {name}: {detail}")?;
        if *times > 1 { write!(f, " (in {times} steps so far)") } else { Ok(()) }
    }
}

/// The times that a watchpoint's condition held in one process and were not recorded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    pub watchpoint: String,
    pub condition: String,
    /// How many there were. A tensor counts once in a step.
    pub count: u64,
    /// The step of the latest.
    pub last_step: u64,
    pub last_name: String,
    pub rank: u32,
    pub host: String,
    pub pid: u32,
}

impl LeftOut {
    /// Whether `other` is this count at another time.
    pub fn is_same_count(&self, other: &Self) -> bool {
        (&self.watchpoint, &self.host, self.pid) == (&other.watchpoint, &other.host, other.pid)
    }
}
