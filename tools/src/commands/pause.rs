//! `dyn-prof pause`, and what `resume` and `terminate` share with it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use clap::Args;
use dyn_prof_protocol::pause::DEFAULT_LEASE;
use dyn_prof_protocol::public_status;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::answer::Answer;
use crate::exchange::{Reins, standing};
use crate::failure::{Failure, Result};
use crate::flags::values;
use crate::jobs::JobChoice;
use crate::view::{self, Page, Progress};

const EXAMPLES: &str = "\
Examples:
  dyn-prof pause                  Hold all ranks at one step boundary, for 5 minutes at most
  dyn-prof pause --timeout 20m
  dyn-prof pause --hold           Hold them until Ctrl-C

A pause is a lease: when it runs out, the job resumes by itself. On a job that is paused already,
--timeout or --hold renews it.";

/// The longest time between the heartbeats of `--hold`.
const HEARTBEAT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(100);

/// Hold all ranks at the same step boundary
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Pause {
    #[command(flatten)]
    target: Target,
    /// Resume after this long, unless the lease is renewed [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = values::timeout)]
    timeout: Option<Duration>,
    /// Keep running and renew the lease; Ctrl-C resumes the job
    #[arg(long)]
    hold: bool,
}

/// The job that is to be held, freed or ended.
#[derive(Debug, Args)]
pub struct Target {
    #[command(flatten)]
    job: JobChoice,
    /// Stop waiting for a job that makes no step for this long [default: 1m and ten steps]
    #[arg(long, value_name = "TIME", value_parser = values::timeout, display_order = 800)]
    wait: Option<Duration>,
}

impl Target {
    pub fn reins(&self) -> Result<Reins> {
        Reins::take(self.job.one()?, self.wait)
    }
}

/// The ranks as they are now, after the line `done` unless the command has failed.
pub fn answer(reins: &Reins, done: Result<&str>) -> Result<Answer> {
    let page = page(reins, done.as_deref().ok());
    Ok(Answer::new(page).with("ranks", public_status::ranks(&reins.status))?.failing(done.err()))
}

fn page(reins: &Reins, heading: Option<&str>) -> Page {
    let mut page = heading.map(Page::of_line).unwrap_or_default();
    if !reins.ranks().is_empty() {
        view::job::tabulate(&mut page, reins.ranks());
    }
    view::job::pauses(reins.ranks()).iter().for_each(|line| page.line(line));
    page
}

impl Pause {
    pub fn run(self) -> Result<Answer> {
        let mut reins = self.target.reins()?;
        let done = self.pause(&mut reins).and_then(|done| match self.hold {
            true => hold(&mut reins, self.lease()),
            false => Ok(done),
        });
        answer(&reins, done)
    }

    fn lease(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_LEASE)
    }

    fn pause(&self, reins: &mut Reins) -> Result<&'static str> {
        if reins.ranks().iter().all(|rank| rank.pause().is_none()) {
            reins.call_roll("pause")?;
            let progress = Progress::under(&Page::of_line("pausing"));
            reins.pause(self.lease(), |bound| progress.wait_for(bound)).map(|()| "paused")
        } else if self.hold || self.timeout.is_some() {
            reins.renew(self.lease()).map(|()| "renewed the lease")
        } else {
            Err(Failure::bad_answer(
                "the job is paused already; give --timeout or --hold to renew its lease, \
                 or use `dyn-prof resume`",
            ))
        }
    }
}

/// Renews the lease until a signal comes, or the job runs freely.
fn hold(reins: &mut Reins, lease: Duration) -> Result<&'static str> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_signalled.clone()).map_err(Failure::bad_answer)?;
    }
    page(reins, Some("holding the job; Ctrl-C resumes it")).print_aside();
    let mut renewed = Instant::now();
    while !is_signalled.load(Relaxed) {
        std::thread::sleep(TICK);
        reins.look_again();
        if !reins.ranks().iter().any(standing::is_engaged) {
            return Ok("the job is no longer paused");
        }
        if renewed.elapsed() >= HEARTBEAT.min(lease / 4) {
            renewed = Instant::now();
            // A rank that cannot be reached will resume alone, and wait for the others.
            if let Err(failure) = reins.renew(lease) {
                let _ = reins.resume();
                return Err(Failure::bad_answer(format!("the pause was called off: {failure}")));
            }
        }
    }
    reins.resume().map(|()| "resumed")
}
