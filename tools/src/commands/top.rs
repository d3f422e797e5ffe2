//! `dyn-prof top`.

use std::io::{self, IsTerminal};

use clap::Args;
use dyn_prof_client::{Failure, Result};

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::JobChoice;
use crate::top;

const EXAMPLES: &str = "\
Examples:
  dyn-prof top             Your job on this host
  dyn-prof top run/prof    One job, from any host that sees its directory

Keys: p profiles three steps on every rank; arrows, PgUp, PgDn, Home and End scroll; q quits.";

/// Watch a job's ranks, step times, findings and captures
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Top {
    #[command(flatten)]
    job: JobChoice,
}

impl Runnable for Top {
    fn run(self, context: &Context) -> Result<Answer> {
        let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        if !context.as_text || !has_terminal {
            return Err(Failure::bad_input(
                "top needs a terminal, and prints no JSON; in a script use `dyn-prof status --json`",
            ));
        }
        top::run(self.job.one()?).map_err(|error| {
            Failure::bad_answer(format!("cannot use the terminal: {error}; try `dyn-prof status`"))
        })?;
        Ok(Answer::default())
    }
}
