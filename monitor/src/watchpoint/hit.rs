//! A hit, and the files that keep them: one for each process, with a line for each hit.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Write};

use dyn_prof_analysis::conditions::Condition;
use serde::{Deserialize, Serialize};

use super::Action;
use crate::control::{ControlDir, result_names};

/// The part of the control directory that holds them.
pub const HITS: &str = "hits";
const SUFFIX: &str = ".hits.jsonl";
/// More than a process writes.
const MAX_FILE_BYTES: usize = 256 << 20;

/// A watchpoint's condition held for a tensor.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    /// See [`FORMAT`](crate::FORMAT).
    pub format: u32,
    /// In which step.
    pub step: u64,
    /// On which rank.
    pub rank: u32,
    /// The tensor, such as `blocks.0.up.output.0`.
    pub name: String,
    /// The condition's name.
    pub condition: String,
    /// What it compares with.
    pub threshold: f64,
    /// What was measured. For NaN and infinity, how many there are.
    pub actual: f64,
    /// The same in words.
    pub detail: String,
    /// The module's path.
    pub module: String,
    /// The name of the call in a dump.
    pub entry: String,
    /// The watchpoint's id.
    pub watchpoint: String,
    /// What was done about it.
    pub action: Action,
    /// In how many steps it has held for this tensor.
    pub times: u64,
    /// Whether it is a NaN or an infinity that came from weights which already held one.
    pub inherited: bool,
    /// Where the rank runs.
    pub host: String,
    /// Its process.
    pub pid: u32,
    /// Where the module was called from, innermost first.
    pub stack: Vec<String>,
}

impl Hit {
    /// Whether it is a NaN or an infinity.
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

/// This process's file, which is made with its first hit.
#[derive(Debug, Default)]
pub struct HitFile(Option<File>);

impl HitFile {
    /// Adds a line.
    pub fn append(&mut self, control: &ControlDir, hit: &Hit) -> io::Result<()> {
        let file = self.0.take().map_or_else(|| Self::create(control, hit.rank), Ok)?;
        self.0.insert(file).write_all((serde_json::to_string(hit)? + "\n").as_bytes())
    }

    fn create(control: &ControlDir, rank: u32) -> io::Result<File> {
        let dir = control.reopen()?.make_child(HITS)?;
        let is_taken = |made: &io::Result<File>| {
            made.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
        };
        let made =
            result_names(rank, SUFFIX).map(|name| dir.create(&name)).find(|it| !is_taken(it));
        made.unwrap_or_else(|| Err(io::ErrorKind::AlreadyExists.into()))
    }
}

/// Reads the files of all processes, as they grow.
#[derive(Debug, Default)]
pub struct HitReader {
    /// How many bytes of each have been read.
    read: HashMap<String, u64>,
    /// What is wrong with them.
    pub faults: Vec<String>,
}

impl HitReader {
    /// The hits that were not there at the last call, by step and rank.
    pub fn fresh(&mut self, control: &ControlDir) -> Vec<Hit> {
        let Ok(dir) = control.part(HITS) else { return Vec::new() };
        let mut hits: Vec<Hit> = Vec::new();
        for name in dir.names().unwrap_or_default().into_iter().filter(|it| it.ends_with(SUFFIX)) {
            let (read, mut fault) = (self.read.entry(name.clone()).or_default(), None);
            if dir.size(&name).is_ok_and(|size| size <= *read) {
                continue;
            }
            let content = dir.read(&name, MAX_FILE_BYTES).unwrap_or_else(|error| {
                fault = Some(error.to_string());
                Vec::new()
            });
            let unread = content.get(*read as usize..).unwrap_or_default();
            for line in
                unread.split_inclusive(|&byte| byte == b'\n').filter(|it| it.ends_with(b"\n"))
            {
                *read += line.len() as u64;
                match serde_json::from_slice(line) {
                    Ok(hit) => hits.push(hit),
                    Err(error) => fault = Some(error.to_string()),
                }
            }
            let fault = fault.map(|why| format!("not all of {HITS}/{name} could be read: {why}"));
            self.faults.extend(fault.filter(|it| !self.faults.contains(it)));
        }
        hits.sort_by_key(|hit| (hit.step, hit.rank));
        hits
    }
}
