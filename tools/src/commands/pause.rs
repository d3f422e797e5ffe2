//! `dyn-prof pause`, and what `resume` and `terminate` share with it.

use std::time::{Duration, Instant};

use clap::Args;
use dyn_prof_client::pause::PauseClient;
use dyn_prof_client::{Failure, Result};
use dyn_prof_protocol::pause::DEFAULT_LEASE;
use dyn_prof_protocol::public_status;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{JobChoice, values};
use crate::signals;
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

/// The job that is to be paused, resumed or terminated.
#[derive(Debug, Args)]
pub struct Target {
    #[command(flatten)]
    job: JobChoice,
    /// Stop waiting for a job that makes no step for this long [default: 1m and ten steps]
    #[arg(long, value_name = "TIME", value_parser = values::timeout, display_order = 800)]
    wait: Option<Duration>,
}

impl Target {
    pub fn client(&self) -> Result<PauseClient> {
        Ok(PauseClient::new(self.job.one()?, self.wait))
    }
}

/// The ranks as they are now, after the line `done` unless the command has failed.
pub fn answer(client: &PauseClient, done: Result<&str>) -> Result<Answer> {
    let page = page(client, done.as_deref().ok());
    Ok(Answer::new(page).with("ranks", public_status::ranks(&client.status))?.failing(done.err()))
}

fn page(client: &PauseClient, heading: Option<&str>) -> Page {
    let mut page = heading.map(Page::of_line).unwrap_or_default();
    if !client.ranks().is_empty() {
        view::job::tabulate(&mut page, client.ranks());
    }
    view::job::pauses(client.ranks()).iter().for_each(|line| page.line(line));
    page
}

impl Runnable for Pause {
    const EMPTY_JSON: &str = r#"{"ranks": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let mut client = self.target.client()?;
        let done = self.pause(&mut client).and_then(|done| match self.hold {
            true => hold(&mut client, self.lease()),
            false => Ok(done),
        });
        answer(&client, done)
    }
}

impl Pause {
    fn lease(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_LEASE)
    }

    fn pause(&self, client: &mut PauseClient) -> Result<&'static str> {
        if client.ranks().iter().all(|rank| rank.pause().is_none()) {
            let progress = Progress::under(&Page::of_line("pausing"));
            client.pause(self.lease(), |pending| progress.wait_for(pending)).map(|()| "paused")
        } else if self.hold || self.timeout.is_some() {
            client.renew(self.lease()).map(|()| "renewed the lease")
        } else {
            Err(Failure::bad_answer(
                "the job is paused already; give --timeout or --hold to renew its lease, \
                 or use `dyn-prof resume`",
            ))
        }
    }
}

/// Renews the lease until a signal comes, or the job runs freely.
fn hold(client: &mut PauseClient, lease: Duration) -> Result<&'static str> {
    let is_signalled = signals::catch(&[SIGHUP, SIGINT, SIGTERM]).map_err(Failure::bad_answer)?;
    page(client, Some("holding the job; Ctrl-C resumes it")).print_aside();
    let mut renewed = Instant::now();
    while !is_signalled() {
        std::thread::sleep(TICK);
        client.poll();
        if !client.is_any_stopping() {
            return Ok("the job is no longer paused");
        }
        if renewed.elapsed() >= HEARTBEAT.min(lease / 4) {
            renewed = Instant::now();
            // A rank that cannot be reached will resume alone, and wait for the others.
            if let Err(failure) = client.renew(lease) {
                let _ = client.resume();
                return Err(Failure::bad_answer(format!("the pause was called off: {failure}")));
            }
        }
    }
    client.resume().map(|()| "resumed")
}
