//! The commands, one to a file. A new one implements [`Runnable`], and joins the list at the end.
//!
//! `capture` is what those that request a task share, and `remote` goes through daemons.

mod attach;
mod cancel;
mod capture;
mod certs;
mod compare;
mod completions;
mod crosscheck;
mod daemon;
mod demo;
mod doctor;
mod dump;
mod explain;
mod history;
mod inspect;
mod memory;
mod merge;
mod pause;
mod profile;
mod reference;
mod remote;
mod replay;
mod resume;
mod run;
mod schema;
mod slice;
mod stacks;
mod status;
mod summary;
mod terminate;
mod top;
mod validate;
mod view;
mod watch;

use clap::Subcommand;
use dyn_prof_client::{Failure, Result};
use serde_json::Value;

use crate::answer::Answer;
use crate::engine::Engine;

/// What a command's arguments do.
trait Runnable {
    /// Its JSON with nothing in it: the keys that scripts may count on, however early it fails.
    const EMPTY_JSON: &str = "{}";

    fn run(self, context: &Context) -> Result<Answer>;
}

/// What a command may need besides its arguments.
pub struct Context<'a> {
    /// Whether a person will read the answer.
    pub as_text: bool,
    pub engine: Option<&'a dyn Engine>,
    /// Describes the whole command line.
    pub cli: fn() -> clap::Command,
}

impl Context<'_> {
    /// The engine, for a command that cannot do without one.
    fn engine(&self) -> Result<&dyn Engine> {
        let remedy = "this needs the Python package and torch; run the dyn-prof that pip installs";
        self.engine.ok_or_else(|| Failure::bad_input(remedy))
    }
}

macro_rules! commands {
    ($($heading:literal: $($module:ident::$name:ident),*;)*) => {
        /// The help's headings, each with the names of its commands.
        pub const GROUPS: &[(&str, &[&str])] = &[$(($heading, &[$(stringify!($module)),*])),*];

        #[derive(Debug, Subcommand)]
        pub enum Command {
            $($($name(Box<$module::$name>),)*)*
        }

        impl Command {
            pub fn run(self, context: &Context) -> Result<Answer> {
                match self {
                    $($(Self::$name(command) => command.run(context),)*)*
                }
            }
        }

        /// The [`Runnable::EMPTY_JSON`] of the command `name`.
        pub fn empty_json(name: &str) -> Value {
            let text = match name {
                $($(stringify!($module) => $module::$name::EMPTY_JSON,)*)*
                _ => "{}",
            };
            serde_json::from_str(text).unwrap_or_default()
        }
    };
}

// In the groups and the order of the help. A command's module has its name.
commands! {
    "Get started": demo::Demo, run::Run, attach::Attach, doctor::Doctor;
    "See how a job is doing": view::View, status::Status, top::Top, explain::Explain,
        history::History, stacks::Stacks;
    "Find where the time and the memory go": profile::Profile, memory::Memory, summary::Summary,
        slice::Slice, merge::Merge;
    "Find wrong numbers": watch::Watch, inspect::Inspect, dump::Dump, compare::Compare,
        crosscheck::Crosscheck, replay::Replay;
    "Control a job": cancel::Cancel, pause::Pause, resume::Resume, terminate::Terminate;
    "Set up hosts and files": daemon::Daemon, reference::Reference, certs::Certs, validate::Validate,
        schema::Schema, completions::Completions;
}
