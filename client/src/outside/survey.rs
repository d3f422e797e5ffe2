//! The Python processes under some others, read from outside.

use std::collections::BTreeSet;

use dyn_prof_analysis::history::{State, Worker};
use dyn_prof_os::procfs::{self, Tree};
use dyn_prof_protocol::stacks::{Frame, Thread};
use dyn_prof_stacks::{Reader, Unreadable, state, workers};
use serde::Serialize;

use super::roles::{self, Declared, Facts, Role, Sign};
use crate::ask::Missing;
use crate::failure::{Failure, Result};

const RANK: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

#[derive(Debug, Serialize)]
pub struct Process {
    pub pid: u32,
    pub role: Role,
    /// Its own if it is a rank, and else that of the rank which keeps it.
    pub rank: Option<u32>,
    /// Of its main thread.
    pub state: State,
    /// Oldest first.
    pub threads: Vec<Thread>,
    /// Why it could not be read.
    pub error: Option<String>,
    #[serde(skip)]
    pub version: Option<(u8, u8)>,
    #[serde(skip)]
    pub worker: Option<Worker>,
}

#[derive(Debug)]
pub struct Survey {
    /// Each comes after the one that started it.
    pub processes: Vec<Process>,
    /// Whether no variable tells the ranks apart.
    is_numbered_by_age: bool,
}

impl Survey {
    /// Of `pid` and its descendants, of which some must be Python and readable.
    pub fn under(pid: u32) -> Result<Self> {
        let roots = Some(pid).filter(|&it| procfs::is_alive(it));
        let survey = Self::of(&Tree::read(), roots.as_slice());
        let (pid, why) = match &survey.processes[..] {
            all if all.iter().any(|it| it.error.is_none()) => return Ok(survey),
            [first, ..] => (first.pid, first.error.clone().unwrap_or_default()),
            [] => {
                (pid, Reader::of_process(pid).err().unwrap_or(Unreadable::NotRunning).to_string())
            }
        };
        Err(Failure::bad_answer(format!("cannot read process {pid}: {why}")))
    }

    /// Of `roots`, oldest first, and their descendants.
    pub fn of(tree: &Tree, roots: &[u32]) -> Self {
        let (mut processes, mut facts) = (Vec::new(), Vec::new());
        let mut seen = BTreeSet::from([std::process::id()]);
        let mut pending = Vec::from_iter(roots.iter().rev().map(|&it| (it, None)));
        while let Some((pid, mut parent)) = pending.pop() {
            if !seen.insert(pid) {
                continue;
            }
            if let Some(process) = read(pid) {
                facts.push(Facts { parent, declared: declared(pid), sign: sign(&process) });
                parent = Some(processes.len());
                processes.push(process);
            }
            let children = Vec::from_iter(tree.children(pid));
            pending.extend(children.into_iter().rev().map(|it| (it, parent)));
        }
        Self::with_roles(processes, &facts)
    }

    fn with_roles(mut processes: Vec<Process>, facts: &[Facts]) -> Self {
        let roles = roles::assign(facts);
        let ranks = facts.iter().zip(&roles).filter(|it| *it.1 == Role::Rank);
        let ranks = Vec::from_iter(ranks.map(|it| it.0.declared));
        let numbers = roles::numbers(&ranks);
        let is_numbered_by_age = numbers.is_none();
        let mut numbers = numbers.unwrap_or_else(|| (0..ranks.len() as u32).collect()).into_iter();
        for (index, role) in roles.into_iter().enumerate() {
            let rank = match role {
                Role::Rank => numbers.next(),
                _ => roles::starter(facts, index).and_then(|it| processes[it].rank),
            };
            (processes[index].role, processes[index].rank) = (role, rank);
        }
        Self { processes, is_numbered_by_age }
    }

    /// Each with its number, in that order.
    pub fn ranks(&self) -> Vec<(u32, &Process)> {
        let ranks = self.processes.iter().filter(|it| it.role == Role::Rank);
        let mut ranks = Vec::from_iter(ranks.filter_map(|it| Some((it.rank?, it))));
        ranks.sort_by_key(|it| it.0);
        ranks
    }

    /// The ranks that could not be read.
    pub fn missing(&self) -> Vec<Missing> {
        let missing =
            |(rank, it): (u32, &Process)| Some(Missing { rank, reason: it.error.clone()? });
        self.ranks().into_iter().filter_map(missing).collect()
    }

    /// What else was guessed, or not seen.
    pub fn warnings(&self) -> Vec<String> {
        let others = self.processes.iter().filter(|it| it.role != Role::Rank);
        let unread =
            |it: &Process| Some(format!("cannot read process {}: {}", it.pid, it.error.as_ref()?));
        let mut warnings = Vec::from_iter(others.filter_map(unread));
        if self.is_numbered_by_age {
            warnings.push(
                "no variable such as RANK tells the ranks apart, so they are numbered by age"
                    .to_owned(),
            );
        }
        let found = self.ranks().len();
        if let Some(size) = self.world_size().filter(|&it| it > found) {
            warnings.push(format!("this covers {found} of the job's {size} ranks; run it for the others too, on their hosts"));
        }
        warnings
    }

    /// How many ranks the job has on all hosts, if its environment says.
    pub fn world_size(&self) -> Option<usize> {
        procfs::variable(self.ranks().first()?.1.pid, "WORLD_SIZE")?.parse().ok()
    }
}

/// `None` for what is no Python.
pub(super) fn read(pid: u32) -> Option<Process> {
    let reading = Reader::of_process(pid).and_then(|it| Ok((it.version(), it.threads()?)));
    let (version, threads, error) = match reading {
        Ok((version, threads)) => (Some(version), threads, None),
        Err(Unreadable::NotPython | Unreadable::Gone) => return None,
        // Such as the `sudo` above a job.
        Err(Unreadable::Denied(_)) if !is_called_python(pid) => return None,
        Err(error) => (None, Vec::new(), Some(error.to_string())),
    };
    let (worker, state) = (workers::worker(pid, &threads), state::of_process(pid));
    Some(Process { pid, role: Role::Helper, rank: None, state, threads, error, version, worker })
}

fn is_called_python(pid: u32) -> bool {
    let program = procfs::arguments(pid).into_iter().next().unwrap_or_default();
    program.rsplit('/').next().is_some_and(|it| it.starts_with("python"))
}

pub(super) fn declared(pid: u32) -> Declared {
    let number = |name| procfs::variable(pid, name)?.parse().ok();
    Declared { rank: RANK.into_iter().find_map(number), local_rank: number("LOCAL_RANK") }
}

pub(super) fn sign(process: &Process) -> Sign {
    let main = process.threads.iter().find(|it| it.stack.main);
    let frames = main.map_or(&[][..], |it| &it.stack.frames);
    // A forked child has its parent's frames beyond its own.
    let is_start = |it: &Frame| is_call(it, "multiprocessing/process.py", "_bootstrap");
    let start = frames.iter().position(is_start);
    let frames = &frames[..start.unwrap_or(frames.len())];
    let is_in = |file, function| frames.iter().any(|it| is_call(it, file, function));
    if process.worker.is_some() {
        Sign::Worker
    } else if is_in("multiprocessing/forkserver.py", "main")
        || is_in("multiprocessing/resource_tracker.py", "main")
    {
        Sign::Server
    } else if is_in("torch/distributed/launcher/api.py", "launch_agent")
        || start.is_none() && procfs::is_launcher(process.pid)
    {
        Sign::Launcher
    } else if is_in("torch/multiprocessing/spawn.py", "join") {
        Sign::Spawner
    } else if is_in("multiprocessing/process.py", "join") || is_in("/subprocess.py", "wait") {
        Sign::Waiter
    } else {
        Sign::None
    }
}

fn is_call(frame: &Frame, file: &str, function: &str) -> bool {
    frame.file.ends_with(file) && frame.function.rsplit('.').next() == Some(function)
}
