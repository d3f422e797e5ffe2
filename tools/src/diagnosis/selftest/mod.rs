//! Whether dyn_prof is safe on this machine: `job` is a small real one, `trials` asks things of it
//! and collects `facts`, and `rules` judges them.

mod facts;
mod job;
mod rules;
mod trials;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use dyn_prof_os::host;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::facts::{Ending, Facts};
use self::job::Job;
use super::Finding;

const TICK: Duration = Duration::from_millis(20);

#[derive(Debug, Serialize)]
pub struct Check {
    /// A word for what was checked.
    pub check: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Debug)]
pub struct Report {
    /// Versions and hardware, by name.
    pub system: Map<String, Value>,
    pub checks: Vec<Check>,
    /// The end of the job's own output, unless it ended well.
    pub output: Vec<String>,
}

/// Runs the job with the interpreter `python`, and ends it once `limit` has passed.
pub fn run(python: &Path, limit: Duration) -> io::Result<Report> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_signalled.clone())?;
    }
    let began = Instant::now();
    let (mut job, remote) = Job::start(python)?;
    let facts = Arc::new(Mutex::new(Facts::default()));
    // On a thread, since a job that is stuck in a driver cannot even be killed.
    let noted = facts.clone();
    let trials = host::spawn("dyn-prof-selftest", move || trials::run(remote, &noted))?;
    let ending = loop {
        if trials.is_finished()
            && let Some(status) = job.status()?
        {
            break Ending::Exited(status);
        } else if is_signalled.load(Ordering::Relaxed) {
            break Ending::Interrupted;
        } else if began.elapsed() > limit {
            break Ending::TimedOut(limit);
        }
        std::thread::sleep(TICK);
    };
    // What the trials note once the job is killed is no fault of dyn_prof's.
    let facts = std::mem::take(&mut *facts.lock());
    job.end(matches!(ending, Ending::TimedOut(_)));
    let has_ended_well = matches!(ending, Ending::Exited(status) if status.success());
    Ok(Report {
        system: facts.system(),
        checks: rules::judge(&facts, ending),
        output: if has_ended_well { Vec::new() } else { job.last_output() },
    })
}
