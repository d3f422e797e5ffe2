//! `dyn-prof terminate`.

use std::io::{self, IsTerminal};

use clap::Args;
use dyn_prof_client::pause::{PauseClient, state};
use dyn_prof_client::{Failure, Result};
use dyn_prof_protocol::text::printable;

use super::pause::{Target, answer};
use super::{Context, Runnable};
use crate::answer::Answer;
use crate::view::{self, Page, Progress};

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

impl Runnable for Terminate {
    const EMPTY_JSON: &str = r#"{"ranks": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let mut client = self.target.client()?;
        if !self.yes {
            confirm(&client)?;
        }
        let progress = Progress::under(&Page::of_line("terminating"));
        let outcome = client.terminate(self.exit_code, |pending| progress.wait_for(pending));
        let rest = match client.ranks() {
            [] => "",
            _ => "; these ranks have yet to finish exiting",
        };
        let done = outcome.map(|outcome| format!("terminated: {outcome}{rest}"));
        answer(&client, done.as_deref().map_err(Clone::clone))
    }
}

fn confirm(client: &PauseClient) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Failure::bad_input("there is no terminal to ask on; add --yes to end the job"));
    }
    let dir = printable(&client.status.dir.to_string_lossy());
    eprintln!("If it is ended now, {}.", state::describe_exit(&client.status));
    eprint!("End the job in {dir} ({})? [y/N] ", view::job::size(&client.status));
    let mut reply = String::new();
    io::stdin().read_line(&mut reply).map_err(Failure::bad_input)?;
    match reply.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::bad_answer("not confirmed, so the job goes on")),
    }
}
