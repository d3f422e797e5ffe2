//! `dyn-prof watch`.

mod edit;
mod flags;
mod hits;
mod recheck;

use clap::{Args, Subcommand};
use dyn_prof_client::Result;

use super::{Context, Runnable};
use crate::answer::Answer;

const EXAMPLES: &str = "\
Examples:
  dyn-prof watch add --condition tensor_overflow --on-hit pause
  dyn-prof watch add --condition gradient_too_large --param max_gt=10 --match 'blocks.*' --every 50
  dyn-prof watch add --recommended
  dyn-prof watch hits --follow
  dyn-prof watch remove --all";

/// Watch a job's activations, weights and gradients for a condition
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Watch {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Debug, Subcommand)]
enum Verb {
    Add(edit::Add),
    List(edit::List),
    Remove(edit::Remove),
    Hits(hits::Hits),
    Recheck(recheck::Recheck),
}

impl Runnable for Watch {
    const EMPTY_JSON: &str = r#"{"watchpoints": [], "hits": [], "warnings": [], "error": null}"#;

    fn run(self, context: &Context) -> Result<Answer> {
        match self.verb {
            Verb::Add(command) => command.run(),
            Verb::List(command) => command.run(),
            Verb::Remove(command) => command.run(),
            Verb::Hits(command) => command.run(context.as_text),
            Verb::Recheck(command) => command.run(),
        }
    }
}
