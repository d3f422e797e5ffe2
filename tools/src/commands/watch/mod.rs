//! `dyn-prof watch`.

mod edit;
mod flags;
mod hits;
mod recheck;

use clap::{Args, Subcommand};

use crate::answer::Answer;
use crate::failure::Result;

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

impl Watch {
    pub fn run(self, as_text: bool) -> Result<Answer> {
        match self.verb {
            Verb::Add(command) => command.run(),
            Verb::List(command) => command.run(),
            Verb::Remove(command) => command.run(),
            Verb::Hits(command) => command.run(as_text),
            Verb::Recheck(command) => command.run(),
        }
    }
}
