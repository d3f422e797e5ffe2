//! What a rank's Python threads were doing, as it saves that in `stacks/<id>/`.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::control::{ControlDir, read_json, result_names, to_json};
use crate::id::Id;
use crate::message::Token;

/// The part of the control directory that holds them.
pub const STACKS: &str = "stacks";
const SUFFIX: &str = ".stacks.json";

/// A call that has not returned.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    /// The function, with its class from Python 3.11 on.
    pub function: String,
    /// Its source file.
    pub file: String,
    /// The line that it is at, unless the instruction there has none.
    pub line: Option<u32>,
}

/// Where a thread is.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stack {
    /// Whether this is its process's main thread.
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
    /// Where it is.
    #[serde(flatten)]
    pub stack: Stack,
}

/// The content of `rank<R>.stacks.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RankStacks {
    /// See [`FORMAT`](crate::FORMAT).
    pub format: u32,
    /// The request that this answers.
    pub id: Id,
    /// What made that request, unless a person did.
    pub why: Option<String>,
    /// Who answers.
    pub rank: u32,
    /// Where that rank runs.
    pub host: String,
    /// Its process.
    pub pid: u32,
    /// Its name in an audience.
    pub token: Token,
    /// The step that it was in.
    pub step: u64,
    /// How long it had been in that step.
    pub in_step_ms: f64,
    /// Its threads, oldest first.
    pub threads: Vec<Thread>,
    /// Why they could not be read.
    pub error: Option<String>,
}

impl RankStacks {
    /// Saves it, and returns its path.
    pub fn write(&self, control: &ControlDir) -> io::Result<PathBuf> {
        let dir = control.reopen()?.make_child(STACKS)?.make_child(self.id.as_str())?;
        dir.draft_of(&to_json(self)?)?.publish(result_names(self.rank, SUFFIX))
    }
}

/// The answers to one request. Each file is read once, however often a reader looks for more.
#[derive(Debug, Default)]
pub struct Saved(BTreeMap<String, RankStacks>);

impl Saved {
    /// Reads the files for `id` that are new, and returns what is wrong with those that it cannot.
    pub fn collect(&mut self, control: &ControlDir, id: &Id) -> Vec<String> {
        let Ok(dir) = control.part(STACKS).and_then(|dir| dir.child(id.as_str())) else {
            return Vec::new();
        };
        let mut names = dir.names().unwrap_or_default();
        names.retain(|name| name.ends_with(SUFFIX) && !self.0.contains_key(name));
        let mut faults = Vec::new();
        for name in names {
            let fault = match read_json::<RankStacks>(&dir, &name) {
                Ok(stacks) if stacks.format <= crate::FORMAT => {
                    self.0.insert(name, stacks);
                    continue;
                }
                Ok(_) => "it is from a newer dyn_prof; use the command that came with that".into(),
                Err(error) => error.to_string(),
            };
            faults.push(format!("cannot read {}: {fault}", dir.path().join(name).display()));
        }
        faults
    }

    /// One answer for each process, by rank.
    pub fn ranks(&self) -> Vec<&RankStacks> {
        let mut ranks: Vec<_> = self.0.values().collect();
        ranks.sort_by_key(|it| (it.rank, it.token));
        ranks.dedup_by_key(|it| it.token);
        ranks
    }
}

/// The requests that have saved stacks, oldest first.
pub fn saved_ids(control: &ControlDir) -> Vec<Id> {
    let names = control.part(STACKS).and_then(|dir| dir.names()).unwrap_or_default();
    names.into_iter().filter_map(|name| name.try_into().ok()).collect()
}
