//! What a rank's Python threads were doing, as it saves that in `stacks/<id>/`.

pub use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::history::{Group, State, Worker};
pub use dyn_prof_analysis::ownership::{is_frameworks, is_jobs_own};
use serde::{Deserialize, Serialize};

use crate::id::{Id, Token};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stack {
    pub main: bool,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether outer frames are missing: it is too deep, or changed too fast to be read.
    pub partial: bool,
}

/// A thread that is running Python code.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    /// Its `threading.get_ident()`.
    pub ident: u64,
    #[serde(flatten)]
    pub stack: Stack,
}

/// The content of `rank<R>.stacks.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RankStacks {
    pub format: u32,
    pub id: Id,
    /// What made that request, unless a person did.
    pub why: Option<String>,
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub token: Token,
    pub step: u64,
    /// How long it had been in that step.
    pub in_step_ms: f64,
    /// Its threads, oldest first.
    pub threads: Vec<Thread>,
    /// The `ident` of the thread that steps, and what it does.
    #[serde(default)]
    pub stepping: (u64, State),
    /// Those of its data loaders, oldest first.
    #[serde(default)]
    pub workers: Vec<Worker>,
    #[serde(default)]
    pub process_groups: Vec<Group>,
    /// The ranks of its host whose processes are stopped.
    #[serde(default)]
    pub stopped_ranks: Vec<u32>,
    /// Why its threads could not be read.
    pub error: Option<String>,
}
