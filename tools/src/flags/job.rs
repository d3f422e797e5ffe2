//! The `DIR` operand.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_client::{Result, jobs};
use dyn_prof_monitor::snapshot::Snapshot;

#[derive(Debug, Args)]
pub struct JobChoice {
    /// The job's control directory, as given to dyn_prof.init [default: found on this host]
    #[arg(value_hint = ValueHint::DirPath)]
    pub dir: Option<PathBuf>,
}

impl JobChoice {
    /// The one live job that is meant.
    pub fn one(&self) -> Result<Snapshot> {
        jobs::one(self.dir.as_deref())
    }

    /// The directory that was named, as a daemon would know it. It need not exist here.
    pub fn for_daemons(&self) -> Option<PathBuf> {
        let dir = self.dir.as_ref()?;
        Some(dir.canonicalize().or_else(|_| std::path::absolute(dir)).unwrap_or(dir.clone()))
    }
}
