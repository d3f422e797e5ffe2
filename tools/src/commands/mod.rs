//! The commands, one to a file. `capture` is what those that make a request share.

mod cancel;
mod capture;
mod certs;
mod compare;
mod completions;
mod crosscheck;
mod daemon;
mod doctor;
mod dump;
mod inspect;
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
mod watch;

use clap::Subcommand;
use serde_json::{Value, json};

use crate::answer::Answer;
use crate::engine::Engine;
use crate::failure::Result;

#[derive(Debug, Subcommand)]
pub enum Command {
    Status(status::Status),
    Top(top::Top),
    Stacks(stacks::Stacks),
    Profile(Box<profile::Profile>),
    Dump(Box<dump::Dump>),
    Inspect(inspect::Inspect),
    Crosscheck(Box<crosscheck::Crosscheck>),
    Cancel(cancel::Cancel),
    Pause(pause::Pause),
    Resume(resume::Resume),
    Terminate(terminate::Terminate),
    Watch(watch::Watch),
    Summary(summary::Summary),
    Slice(slice::Slice),
    Compare(compare::Compare),
    Run(run::Run),
    Doctor(doctor::Doctor),
    Validate(validate::Validate),
    Daemon(daemon::Daemon),
    Replay(replay::Replay),
    Reference(reference::Reference),
    Certs(certs::Certs),
    Schema(schema::Schema),
    Completions(completions::Completions),
}

impl Command {
    /// `as_text` says that a person will read the answer.
    pub fn run(self, as_text: bool, engine: Option<&dyn Engine>) -> Result<Answer> {
        match self {
            Self::Status(command) => command.run(),
            Self::Top(command) => command.run(),
            Self::Stacks(command) => command.run(),
            Self::Profile(command) => command.run(as_text),
            Self::Dump(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::Crosscheck(command) => command.run(),
            Self::Replay(command) => command.run(engine),
            Self::Cancel(command) => command.run(),
            Self::Pause(command) => command.run(),
            Self::Resume(command) => command.run(),
            Self::Terminate(command) => command.run(),
            Self::Watch(command) => command.run(as_text),
            Self::Summary(command) => command.run(),
            Self::Slice(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Doctor(command) => command.run(engine),
            Self::Validate(command) => command.run(),
            Self::Daemon(command) => command.run(),
            Self::Reference(command) => command.run(engine),
            Self::Certs(command) => command.run(),
            Self::Schema(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}

/// The keys that scripts may count on in the JSON of the command `name`, with nothing in them.
pub fn usual_keys(name: &str) -> Value {
    match name {
        "status" => json!({"jobs": [], "error": null}),
        "profile" | "dump" | "crosscheck" => json!({
            "id": null, "dir": null, "receipts": [], "missing": [], "pending": [], "warnings": [],
            "error": null,
        }),
        "stacks" => json!({
            "id": null, "dir": null, "odd_ranks": [], "groups": [], "ranks": [], "missing": [],
            "warnings": [], "error": null,
        }),
        "inspect" => {
            json!({"dir": null, "ranks": [], "missing": [], "warnings": [], "error": null})
        }
        "cancel" => json!({"cancelled": [], "ranks": [], "error": null}),
        "pause" | "resume" | "terminate" => json!({"ranks": [], "error": null}),
        "summary" => json!({
            "format": null, "ranks": [], "straggler": null, "findings": [], "changes": null,
            "warnings": [], "error": null,
        }),
        "slice" => json!({
            "file": null, "steps": [], "events": 0, "kernels": 0, "warnings": [], "error": null,
        }),
        "compare" => json!({
            "first_difference": null, "differences": 0, "earliest": [], "mode": null, "dumps": 0,
            "entries": 0, "warnings": [], "error": null,
        }),
        "watch" => json!({"watchpoints": [], "hits": [], "warnings": [], "error": null}),
        "replay" => json!({"op": null, "saved": null, "replayed": null, "error": null}),
        "doctor" => json!({"findings": [], "error": null}),
        "validate" => json!({"valid": false, "request": null, "warnings": [], "error": null}),
        "reference" => json!({"address": null, "error": null}),
        "certs" => json!({"files": [], "error": null}),
        _ => json!({}),
    }
}
