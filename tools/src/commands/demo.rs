//! `dyn-prof demo`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result};

use super::{Context, Runnable};
use crate::answer::Answer;

const EXAMPLES: &str = "\
Examples:
  dyn-prof demo           In a new folder under run/
  dyn-prof demo my-demo

It needs torch, and takes about half a minute.";

/// Train a small model on two ranks, profile it, and explain a slow step
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Demo {
    /// A new folder for what it leaves [default: run/demo-TIME]
    #[arg(value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
}

impl Runnable for Demo {
    fn run(self, context: &Context) -> Result<Answer> {
        if !context.as_text {
            return Err(Failure::bad_input("the demo is text for a person; leave out --json"));
        }
        let python = context.engine()?.python().map_err(Failure::bad_input)?;
        let error = Command::new(&python).args(["-m", "dyn_prof._demo"]).args(self.dir).exec();
        Err(Failure::bad_input(format!(
            "cannot run {}: {error}; install dyn-prof again",
            python.display()
        )))
    }
}
