//! `dyn-prof resume`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use dyn_prof_protocol::pause::Control;
use dyn_prof_protocol::request::MAX_STEP;

use super::pause::{Target, answer};
use crate::answer::Answer;
use crate::exchange::{Reins, standing};
use crate::failure::{Failure, Result};
use crate::view::{Page, Progress};

const EXAMPLES: &str = "\
Examples:
  dyn-prof resume                       Let the job run
  dyn-prof resume --steps 1             Run one step, and pause again
  dyn-prof resume --to blocks.3.attn    Pause once that module's forward pass has returned
  dyn-prof resume --next                Pause at the next module that returns

From a pause within a step, the rest of that step is the first of --steps.";

/// Let a paused job go on: freely, for some steps, or to a module
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Resume {
    #[command(flatten)]
    target: Target,
    /// Pause again after exactly this many steps
    #[arg(long, value_name = "N", group = "until", value_parser = value_parser!(u64).range(1..=MAX_STEP))]
    steps: Option<u64>,
    /// Pause again at a module: the end of its path, its class, or a glob
    #[arg(long, value_name = "MODULE", group = "until", value_parser = NonEmptyStringValueParser::new())]
    to: Option<String>,
    /// Pause again at the next module
    #[arg(long, group = "until")]
    next: bool,
}

impl Resume {
    pub fn run(self) -> Result<Answer> {
        let mut reins = self.target.reins()?;
        let module = self.to.or(self.next.then(|| "*".to_owned()));
        let is_free = self.steps.is_none() && module.is_none();
        let done = if is_free && reins.ranks().iter().any(standing::is_engaged) {
            reins.resume().map(|()| "resumed")
        } else {
            run_on(&mut reins, self.steps, module).map(|()| "paused")
        };
        answer(&reins, done)
    }
}

fn run_on(reins: &mut Reins, steps: Option<u64>, module: Option<String>) -> Result<()> {
    start_of(reins)?;
    reins.call_roll("step")?;
    let (from, is_within) = start_of(reins)?;
    // A module that this step has passed comes in the next.
    let count = steps.unwrap_or(1 + u64::from(is_within));
    let is_seeking = module.is_some();
    reins.tell(Control::Steps { from, count, module }, |_| true)?;
    let progress = Progress::under(&Page::of_line("running"));
    reins.settle(false, |bound| progress.wait_for(bound))?;
    if standing::common_boundary(&reins.status).is_some() {
        let leases = reins.ranks().iter().filter_map(|rank| Some(rank.pause()?.lease_ms));
        reins.renew(Duration::from_millis(leases.max().unwrap_or_default()))?;
    }

    let pauses = || reins.ranks().iter().filter_map(|rank| rank.pause());
    match pauses().next() {
        Some(first) if is_seeking && pauses().all(|pause| pause.module.is_none()) => {
            let why = &first.why;
            Err(Failure::bad_answer(format!("the job is paused at a boundary instead: {why}")))
        }
        _ => Ok(()),
    }
}

/// The step of the held rank that is furthest behind, and whether it is within that.
fn start_of(reins: &Reins) -> Result<(u64, bool)> {
    let places =
        reins.ranks().iter().filter_map(|it| Some((it.step, it.pause()?.module.is_some())));
    places
        .min()
        .ok_or_else(|| Failure::bad_answer("the job is not paused; `dyn-prof pause` holds it"))
}
