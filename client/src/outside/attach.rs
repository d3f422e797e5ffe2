//! Makes the ranks of a running job join it, through `dyn_prof/_injected.py`.
//!
//! A private directory holds each rank's script, and the answer that it keeps up to date.

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_os::{counters, host, procfs};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;

use super::remote_exec;
use super::survey::{Process, Survey};
use crate::ask::Missing;
use crate::failure::{Failure, Result};
use crate::{jobs, words};

const DEFAULT_DIR: &str = "dyn-prof-job";
const FIRST_VERSION: (u8, u8) = (3, 14);
const POLL: Duration = Duration::from_millis(50);

/// What a rank's step numbers come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Numbering {
    /// It had joined before.
    Kept,
    Trainer,
    Optimizer,
    /// From a boundary that this host's ranks found by their collectives.
    Collectives,
    /// From wherever it was.
    Unaligned,
}

#[derive(Debug, Serialize)]
pub struct Joined {
    pub rank: u32,
    pub pid: u32,
    pub dir: PathBuf,
    pub numbering: Numbering,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub joined: Vec<Joined>,
    pub missing: Vec<Missing>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Answer {
    /// The script came at a place where it could do nothing, and wants to be run again.
    Busy,
    Counting,
    Joined {
        dir: PathBuf,
        numbering: Numbering,
    },
    Failed {
        reason: String,
    },
}

/// Has the ranks of `job` join, with the `modules` of this installation, and waits up to `timeout`.
pub fn attach(
    job: &Survey,
    dir: Option<&Path>,
    modules: &BTreeMap<String, PathBuf>,
    timeout: Duration,
) -> Result<Outcome> {
    let (mut outcome, mut wanted) = (Outcome::default(), Vec::new());
    let live = Vec::from_iter(jobs::local().iter().map(Snapshot::take_all));
    for (rank, process) in job.ranks() {
        let has_it = |job: &&Snapshot| {
            job.ranks().any(|it| it.record.pid == process.pid && it.host == host::name())
        };
        match (live.iter().find(has_it), obstacle(process)) {
            (Some(job), _) => {
                let (pid, dir) = (process.pid, job.dir().to_owned());
                outcome.joined.push(Joined { rank, pid, dir, numbering: Numbering::Kept });
            }
            (None, Some(reason)) => outcome.missing.push(Missing { rank, reason }),
            (None, None) => wanted.push((rank, process.pid)),
        }
    }
    if let Some(&(_, pid)) = wanted.first() {
        let dir = control_dir(outcome.joined.first().map(|it| &*it.dir).or(dir), pid)?;
        let exchange = Exchange::prepare(&wanted, &dir, modules, timeout).map_err(|error| {
            Failure::bad_answer(format!("cannot write the ranks' script: {error}; check TMPDIR"))
        })?;
        exchange.run(wanted, timeout, &mut outcome);
    }
    outcome.joined.sort_by_key(|it| it.rank);
    outcome.missing.sort();
    outcome.warnings =
        warnings(&outcome.joined, dir, job.world_size().unwrap_or(0).max(job.ranks().len()));
    Ok(outcome)
}

fn obstacle(process: &Process) -> Option<String> {
    let pid = process.pid;
    match process.version {
        None => process.error.clone(),
        Some(version @ (major, minor)) if version < FIRST_VERSION => Some(format!(
            "it runs Python {major}.{minor}, and attaching needs 3.14; read its stacks with \
             `dyn-prof stacks --pid PID`, or start it with `dyn-prof run`"
        )),
        _ if !super::shares_files(pid, std::process::id()) => {
            Some("it sees other files, as in a container; run this command there".to_owned())
        }
        _ if counters::is_stopped(pid) => {
            Some("it is stopped, by a signal or a debugger; let it go on first".to_owned())
        }
        _ => None,
    }
}

/// The job makes another user's, so that it is that user's own.
fn control_dir(named: Option<&Path>, pid: u32) -> Result<PathBuf> {
    let inherited = std::env::var_os("DYN_PROF_DIR").filter(|it| !it.is_empty()).map(PathBuf::from);
    let dir = named.map(Path::to_owned).or(inherited).unwrap_or(DEFAULT_DIR.into());
    let made = match remote_exec::owner(pid) {
        Ok((user, _)) if user != host::user() => std::path::absolute(&dir),
        _ => ControlDir::make_named(&dir).map(|it| it.path().to_owned()),
    };
    made.map_err(|error| {
        Failure::bad_input(format!("cannot use {} as --dir: {error}", dir.display()))
    })
}

fn warnings(joined: &[Joined], asked: Option<&Path>, world_size: usize) -> Vec<String> {
    let count = |numbering| joined.iter().filter(|it| it.numbering == numbering).count();
    let mut warnings = Vec::new();
    let counted_here = count(Numbering::Collectives);
    if world_size > 1 && count(Numbering::Unaligned) > 0 || (1..world_size).contains(&counted_here)
    {
        warnings.push(
            "no counter of the job's is common to all its ranks, so their step numbers may \
             differ, and a capture may cover other steps on each"
                .to_owned(),
        );
    }
    let asked = asked.map(|it| it.canonicalize().unwrap_or(it.to_owned()));
    let elsewhere = joined.iter().filter(|it| asked.as_ref().is_some_and(|dir| *dir != it.dir));
    if let Some(first) = elsewhere.clone().next() {
        let who = words::ranks(elsewhere.map(|it| it.rank));
        warnings.push(format!("{who} already had {}, so --dir is not used", first.dir.display()));
    }
    warnings
}

struct Exchange(TempDir);

impl Exchange {
    fn prepare(
        ranks: &[(u32, u32)],
        dir: &Path,
        modules: &BTreeMap<String, PathBuf>,
        timeout: Duration,
    ) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let made =
            tempfile::Builder::new().prefix("dyn-prof-attach-").permissions(private).tempdir();
        let exchange = Self(made?);
        let package = modules.get("dyn_prof").ok_or(io::ErrorKind::NotFound)?;
        let source = fs::read_to_string(package.with_file_name("_injected.py"))?;
        let pids = Vec::from_iter(ranks.iter().map(|it| it.1));
        let plan = json!({
            "dir": dir.to_string_lossy(),
            "exchange": exchange.0.path().to_string_lossy(),
            "pids": pids,
            "modules": serde_json::to_value(modules)?,
            "patience_s": timeout.as_secs_f64() / 2.0,
        });
        // JSON of texts and numbers is Python too.
        fs::write(exchange.script(), format!("{source}\nmain({plan})\n"))?;
        let (user, group) = remote_exec::owner(pids[0])?;
        if user != host::user() {
            for path in [&exchange.script(), exchange.0.path()] {
                chown(path, Some(user), Some(group))?;
            }
        }
        Ok(exchange)
    }

    fn script(&self) -> PathBuf {
        self.0.path().join("attach.py")
    }

    fn answer_path(&self, pid: u32) -> PathBuf {
        self.0.path().join(format!("{pid}.json"))
    }

    fn answer(&self, pid: u32) -> Option<Answer> {
        serde_json::from_slice(&fs::read(self.answer_path(pid)).ok()?).ok()
    }

    fn request(&self, pid: u32) -> std::result::Result<(), String> {
        let _ = fs::remove_file(self.answer_path(pid));
        remote_exec::request(pid, &self.script())
    }

    fn run(mut self, mut awaited: Vec<(u32, u32)>, timeout: Duration, outcome: &mut Outcome) {
        let (end, mut is_first) = (Instant::now() + timeout, true);
        let mut was_busy = Vec::new();
        while !awaited.is_empty() && (is_first || Instant::now() < end) {
            awaited.retain(|&(rank, pid)| {
                let fault = match self.answer(pid) {
                    Some(Answer::Joined { dir, numbering }) => {
                        outcome.joined.push(Joined { rank, pid, dir, numbering });
                        return false;
                    }
                    Some(Answer::Failed { reason }) => Some(reason),
                    _ if !procfs::is_alive(pid) => Some("it has ended".to_owned()),
                    Some(Answer::Busy) => {
                        was_busy.push(pid);
                        self.request(pid).err()
                    }
                    None if is_first => self.request(pid).err(),
                    None | Some(Answer::Counting) => None,
                };
                fault.map(|reason| outcome.missing.push(Missing { rank, reason })).is_none()
            });
            is_first = false;
            thread::sleep(POLL);
        }
        for (rank, pid) in awaited {
            let answer = self.answer(pid);
            // Python would print an error if it came to the request and found no script.
            if answer.is_none() {
                self.0.disable_cleanup(true);
            }
            let reason = match answer {
                Some(Answer::Joined { dir, numbering }) => {
                    outcome.joined.push(Joined { rank, pid, dir, numbering });
                    continue;
                }
                Some(Answer::Failed { reason }) => reason,
                Some(Answer::Counting) => NO_STEP.to_owned(),
                None if !was_busy.contains(&pid) => NO_PYTHON.to_owned(),
                None | Some(Answer::Busy) => BUSY.to_owned(),
            };
            outcome.missing.push(Missing { rank, reason });
        }
    }
}

const NO_PYTHON: &str = "its main thread has run no Python meanwhile, and it may join once that \
    does; see where it is with `dyn-prof stacks --pid PID`";
const NO_STEP: &str = "it has not ended enough steps yet, which are its optimizers' updates, and \
    will join once it has; look for it with `dyn-prof status`";
const BUSY: &str = "its main thread was importing or compiling all the time; attach again later";
