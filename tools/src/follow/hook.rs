//! The command of `--exec`. Its runs start in order, and a slow one holds the next only briefly.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::TICK;
use crate::view::Page;

/// How long a run has to itself.
const TURN: Duration = Duration::from_secs(2);
/// A run that takes longer is reported and no longer waited for. It may be the job's restart, so
/// it is left to run.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Hook {
    command: OsString,
    /// The title of each finding, and its JSON.
    waiting: VecDeque<(&'static str, String)>,
    running: Vec<Run>,
}

struct Run {
    title: &'static str,
    child: Child,
    started: Instant,
    is_overdue: bool,
}

impl Hook {
    pub fn new(command: OsString) -> Self {
        Self { command, waiting: VecDeque::new(), running: Vec::new() }
    }

    pub fn add(&mut self, title: &'static str, json: String) {
        self.waiting.push_back((title, json));
    }

    /// Reports on the runs, and starts the next if its turn has come.
    pub fn tend(&mut self) {
        self.running.retain_mut(Run::goes_on);
        let is_free = self.running.iter().all(|it| it.started.elapsed() >= TURN);
        if is_free && let Some((title, json)) = self.waiting.pop_front() {
            match self.spawn(&json) {
                Ok(child) => {
                    self.running.push(Run {
                        title,
                        child,
                        started: Instant::now(),
                        is_overdue: false,
                    });
                }
                Err(error) => warn(title, &format!("could not be started: {error}")),
            }
        }
    }

    /// Sees the remaining runs through, or ends them once `is_interrupted`.
    pub fn finish(mut self, is_interrupted: impl Fn() -> bool) {
        while !is_interrupted() {
            self.tend();
            if self.waiting.is_empty() && self.running.iter().all(|it| it.is_overdue) {
                return;
            }
            std::thread::sleep(TICK);
        }
        self.running.retain_mut(Run::goes_on);
        for run in &self.running {
            let _ = kill_process_group(Pid::from_child(&run.child), Signal::TERM);
            warn(run.title, "was interrupted");
        }
        self.waiting.iter().for_each(|(title, _)| warn(title, "was not run"));
    }

    fn spawn(&self, json: &str) -> io::Result<Child> {
        // A pipe could fill up, if the command does not read it.
        let mut input = File::from(memfd_create("finding", MemfdFlags::CLOEXEC)?);
        input.write_all(json.as_bytes())?;
        input.rewind()?;
        // Our standard output is for findings alone.
        let mut shell = Command::new("/bin/sh");
        shell
            .arg("-c")
            .arg(&self.command)
            .stdin(input)
            .stdout(io::stderr())
            .process_group(0)
            .spawn()
    }
}

impl Run {
    fn goes_on(&mut self) -> bool {
        match self.child.try_wait() {
            Ok(None) => {
                if !self.is_overdue && self.started.elapsed() >= PATIENCE {
                    self.is_overdue = true;
                    let (pid, seconds) = (self.child.id(), PATIENCE.as_secs());
                    warn(self.title, &format!("is still running after {seconds} s, as pid {pid}"));
                }
                return true;
            }
            Ok(Some(status)) if status.success() => {}
            Ok(Some(status)) => warn(self.title, &format!("failed with {status}")),
            Err(error) => warn(self.title, &format!("has ended, but how is unknown: {error}")),
        }
        false
    }
}

fn warn(title: &str, what: &str) {
    Page::of_line(format!("warning: the --exec command for \"{title}\" {what}")).print_aside();
}
