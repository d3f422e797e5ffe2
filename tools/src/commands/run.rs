//! `dyn-prof run`.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result};
use dyn_prof_monitor::control::ControlDir;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::view::Page;

const DEFAULT_DIR: &str = "dyn-prof-job";

const EXAMPLES: &str = "\
Examples:
  dyn-prof run --dir run/prof -- torchrun --nproc-per-node 8 train.py
  dyn-prof run --step-on server.engine:Engine.generate -- python -m server

The command takes this process's place, so signals and the exit status are its own. Its Python must
have dyn-prof installed. Each rank joins the job as it starts, and its steps are counted for it.";

/// Run an unmodified PyTorch script under dyn_prof
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    /// The job's control directory [default: $DYN_PROF_DIR, or ./dyn-prof-job]
    #[arg(long, value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// Count each call of this function as a step, instead of each update of the model
    #[arg(long, value_name = "MODULE:FUNCTION", value_parser = function_name)]
    step_on: Option<String>,
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Runnable for Run {
    /// Returns only if the command could not be started.
    fn run(self, _: &Context) -> Result<Answer> {
        let inherited = std::env::var_os("DYN_PROF_DIR").filter(|dir| !dir.is_empty());
        let dir = self.dir.or(inherited.map(PathBuf::from)).unwrap_or(DEFAULT_DIR.into());
        // Now, since a mistake is cheaper before the job has started than after.
        let control = ControlDir::make_named(&dir).map_err(|error| {
            Failure::bad_input(format!("cannot use {} as --dir: {error}", dir.display()))
        })?;
        let shown = control.path().display();
        Page::of_line(format!("dyn-prof: look inside with `dyn-prof profile {shown}`"))
            .print_aside();

        let mut words = self.command.into_iter();
        let program = words.next().unwrap_or_default();
        let mut command = Command::new(&program);
        command.args(words).env("DYN_PROF_DIR", control.path());
        command.envs(self.step_on.map(|function| ("DYN_PROF_STEP_ON", function)));
        let error = command.exec();
        let remedy =
            if error.kind() == io::ErrorKind::NotFound { "; check its name and PATH" } else { "" };
        Err(Failure::bad_input(format!("cannot run {}: {error}{remedy}", program.display())))
    }
}

fn function_name(text: &str) -> std::result::Result<String, &'static str> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let is_dotted = |path: &str| path.split('.').all(is_name);
    match text.split_once(':') {
        Some((module, function)) if is_dotted(module) && is_dotted(function) => Ok(text.to_owned()),
        _ => Err("write it as package.module:function or package.module:Class.method"),
    }
}
