//! `dyn-prof terminate`.

use std::io::{self, IsTerminal};

use clap::Args;
use dyn_prof_monitor::pause::{Control, DEFAULT_LEASE};
use dyn_prof_monitor::text::printable;

use super::pause::{Target, answer};
use crate::answer::Answer;
use crate::exchange::{Absent, Reins, standing};
use crate::failure::{Failure, Result};
use crate::view::{self, Page, Progress};

const EXAMPLES: &str = "\
Examples:
  dyn-prof terminate    Ask first, then end the job
  dyn-prof terminate run/prof --yes --exit-code 3

Each rank's dyn_prof.step() raises SystemExit, so finally blocks and checkpoints run.";

/// End all ranks at the same step boundary
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Terminate {
    #[command(flatten)]
    target: Target,
    /// The ranks' exit status; a launcher may restart a job whose status is not 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    exit_code: u8,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Terminate {
    pub fn run(self) -> Result<Answer> {
        let mut reins = self.target.reins()?;
        if !self.yes {
            confirm(&reins)?;
        }
        let done = terminate(&mut reins, self.exit_code).map(|()| match reins.ranks() {
            [] => "terminated",
            _ => "terminated; these ranks have yet to finish exiting",
        });
        answer(&reins, done)
    }
}

fn confirm(reins: &Reins) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Failure::bad_input("there is no terminal to ask on; add --yes to end the job"));
    }
    let dir = printable(&reins.status.dir.to_string_lossy());
    eprint!("End the job in {dir} ({})? [y/N] ", view::job::size(&reins.status));
    let mut reply = String::new();
    io::stdin().read_line(&mut reply).map_err(Failure::bad_input)?;
    match reply.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::bad_answer("not confirmed, so the job goes on")),
    }
}

fn terminate(reins: &mut Reins, code: u8) -> Result<()> {
    reins.call_roll("terminate")?;
    let progress = Progress::under(&Page::of_line("terminating"));
    let report = |bound: &[Absent]| progress.wait_for(bound);
    // Hosts can miss the boundary that they chose. A pause can be put right, and an exit cannot.
    if !reins.is_on_one_host() && standing::common_boundary(&reins.status).is_none() {
        if reins.ranks().iter().any(standing::is_engaged) {
            let from = reins.ranks().iter().map(|rank| rank.step).min().unwrap_or_default();
            reins.tell(Control::Steps { from, count: 0, module: None }, |_| true)?;
            reins.settle(true, report)?;
        } else {
            reins.pause(DEFAULT_LEASE, report)?;
        }
    }
    let (at, why) =
        (standing::common_boundary(&reins.status), "asked by dyn-prof terminate".into());
    let heard = reins.tell(Control::Terminate { code, at, why }, |_| true);
    heard.and_then(|()| reins.see_off(report)).map_err(|failure| {
        Failure::bad_answer(format!("{failure}; ranks that heard it exit at their next boundary"))
    })
}
