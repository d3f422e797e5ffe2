//! Finding the job that the user means.

use std::io;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::snapshot::{self, Snapshot};

use crate::failure::{Failure, Result};

/// The `DIR` operand.
#[derive(Debug, Args)]
pub struct JobChoice {
    /// The job's control directory, as given to dyn_prof.init [default: found on this host]
    #[arg(value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
}

impl JobChoice {
    /// For a command that finds the operand itself.
    pub fn of(dir: Option<PathBuf>) -> Self {
        Self { dir }
    }

    /// The directory that was named, live or not; else all the user's live jobs on this host.
    pub fn all(&self) -> Result<Vec<Snapshot>> {
        if let Some(dir) = &self.dir {
            return Ok(vec![Snapshot::take_all(&open(dir)?)]);
        }
        let jobs = snapshot::local_jobs();
        let live: Vec<_> = jobs.iter().map(Snapshot::take_all).filter(Snapshot::is_live).collect();
        if live.is_empty() {
            return Err(Failure::bad_answer(
                "you have no live job on this host; start one that calls dyn_prof.init(DIR), \
                 or name the DIR of one on another host or in a container",
            ));
        }
        Ok(live)
    }

    /// The directory that was named, as a daemon would know it. It need not exist here.
    pub fn for_daemons(&self) -> Option<PathBuf> {
        let dir = self.dir.as_ref()?;
        Some(dir.canonicalize().or_else(|_| std::path::absolute(dir)).unwrap_or(dir.clone()))
    }

    /// The directory that was named, live or not; else that of the one live job.
    pub fn control(&self) -> Result<ControlDir> {
        self.dir.as_deref().map_or_else(|| Ok(self.one()?.control().clone()), open)
    }

    /// The one live job that is meant.
    pub fn one(&self) -> Result<Snapshot> {
        match <[Snapshot; 1]>::try_from(self.all()?) {
            Ok([job]) => require_live(&job).map(|()| job),
            Err(jobs) => {
                let dirs: Vec<_> = jobs.iter().map(|job| job.dir().display().to_string()).collect();
                Err(Failure::bad_input(format!(
                    "you have {} live jobs on this host; name one of them: {}",
                    dirs.len(),
                    dirs.join(", ")
                )))
            }
        }
    }
}

/// Fails unless some rank of `job` is alive.
pub fn require_live(job: &Snapshot) -> Result<()> {
    if job.is_live() {
        return Ok(());
    }
    Err(Failure::bad_answer(format!(
        "no live job in {}; check that it is running, and that it gave this path to dyn_prof.init",
        job.dir().display()
    )))
}

fn open(dir: &Path) -> Result<ControlDir> {
    snapshot::find(dir).map_err(|error| {
        let dir = dir.display();
        match error.kind() {
            // Not bad input, since the job that makes it may still be starting.
            io::ErrorKind::NotFound => Failure::bad_answer(format!(
                "{dir} does not exist; give the path that the job passed to dyn_prof.init, \
                 or list this host's jobs with `dyn-prof status`"
            )),
            io::ErrorKind::PermissionDenied => Failure::bad_input(format!(
                "cannot open {dir}: {error}; run this as the job's user, or in its directory's group"
            )),
            _ => Failure::bad_input(format!(
                "cannot open {dir}: {error}; give the directory that the job passed to dyn_prof.init"
            )),
        }
    })
}
