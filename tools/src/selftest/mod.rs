//! Whether dyn_prof is safe on this machine: `job` is a small real one, `trials` asks things of it
//! and collects `facts`, and `checks` judges them.

mod checks;
mod facts;
mod job;
mod trials;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_client::doctor::Check;
use dyn_prof_os::host;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::facts::{Facts, JobEnd};
use self::job::Job;
use crate::signals;

const TICK: Duration = Duration::from_millis(20);

#[derive(Debug, Serialize)]
pub struct NamedCheck {
    /// A word for what was checked.
    pub check: &'static str,
    #[serde(flatten)]
    pub result: Check,
}

#[derive(Debug)]
pub struct Report {
    /// Versions and hardware, by name.
    pub system: Map<String, Value>,
    pub checks: Vec<NamedCheck>,
    /// The end of the job's own output, unless it ended well.
    pub output: Vec<String>,
}

/// Runs the job with the interpreter `python`, and ends it once `limit` has passed.
pub fn run(python: &Path, limit: Duration) -> io::Result<Report> {
    let is_signalled = signals::catch(&[SIGHUP, SIGINT, SIGTERM])?;
    let began = Instant::now();
    let (mut job, client) = Job::start(python)?;
    let facts = Arc::new(Mutex::new(Facts::default()));
    // On a thread, since a job that is stuck in a driver cannot even be killed.
    let noted = facts.clone();
    let trials = host::spawn("dyn-prof-selftest", move || trials::run(client, &noted))?;
    let end = loop {
        if trials.is_finished()
            && let Some(status) = job.status()?
        {
            break JobEnd::Exited(status);
        } else if is_signalled() {
            break JobEnd::Interrupted;
        } else if began.elapsed() > limit {
            break JobEnd::TimedOut(limit);
        }
        std::thread::sleep(TICK);
    };
    // What the trials note once the job is killed is no fault of dyn_prof's.
    let facts = std::mem::take(&mut *facts.lock());
    job.end(matches!(end, JobEnd::TimedOut(_)));
    let has_ended_well = matches!(end, JobEnd::Exited(status) if status.success());
    Ok(Report {
        system: facts.system(),
        checks: checks::judge(&facts, end),
        output: if has_ended_well { Vec::new() } else { job.last_output() },
    })
}
