//! `dyn-prof terminate`.

use std::io::{self, IsTerminal};

use clap::Args;
use dyn_prof_protocol::pause::{Control, DEFAULT_LEASE};
use dyn_prof_protocol::status::JobStatus;
use dyn_prof_protocol::text::printable;

use super::pause::{Target, answer};
use crate::answer::Answer;
use crate::exchange::{Absent, Reins, standing};
use crate::failure::{Failure, Result};
use crate::view::{self, Page, Progress, words};

const EXAMPLES: &str = "\
Examples:
  dyn-prof terminate    Ask first, then end the job
  dyn-prof terminate run/prof --yes --exit-code 3

Each rank's dyn_prof.step() raises SystemExit, so finally blocks and checkpoints run.
If a watchpoint has paused the job, the optimizer's updates are skipped until then.";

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
        let fate = match terminate(&mut reins, self.exit_code) {
            Ok(fate) => fate,
            Err(failure) => return answer(&reins, Err(failure)),
        };
        let rest = match reins.ranks() {
            [] => "",
            _ => "; these ranks have yet to finish exiting",
        };
        answer(&reins, Ok(&format!("terminated: {fate}{rest}")))
    }
}

fn confirm(reins: &Reins) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Failure::bad_input("there is no terminal to ask on; add --yes to end the job"));
    }
    let dir = printable(&reins.status.dir.to_string_lossy());
    eprintln!("If it is ended now, {}.", fate_of_step(&reins.status));
    eprint!("End the job in {dir} ({})? [y/N] ", view::job::size(&reins.status));
    let mut reply = String::new();
    io::stdin().read_line(&mut reply).map_err(Failure::bad_input)?;
    match reply.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::bad_answer("not confirmed, so the job goes on")),
    }
}

fn fate_of_step(job: &JobStatus) -> String {
    match (standing::damaged_step(job), standing::common_boundary(job)) {
        (Some(step), _) => format!("the optimizer's update is skipped from step {step} on"),
        (None, Some(step)) => format!("step {step} is not begun"),
        (None, None) => "the step under way is finished, with its update".to_owned(),
    }
}

/// Returns what has become of the step.
fn terminate(reins: &mut Reins, code: u8) -> Result<String> {
    reins.call_roll("terminate")?;
    let mut fate = fate_of_step(&reins.status);
    // All must be ready before the rank that was hit goes on, and hands them its gradients.
    if let Some(step) = standing::damaged_step(&reins.status) {
        let late = reins.discard(step).map_err(|failure| {
            Failure::bad_answer(format!(
                "the job was not terminated: {failure}; ranks that heard skip the update of step \
                 {step}, so terminate it again before it resumes"
            ))
        })?;
        if !late.is_empty() {
            fate += &format!(", but {} may have applied it already", words::ranks(late));
        }
    }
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
    heard.and_then(|()| reins.see_off(report)).map(|()| fate).map_err(|failure| {
        Failure::bad_answer(format!("{failure}; ranks that heard it exit at their next boundary"))
    })
}
