//! `dyn-prof watch add`, `list` and `remove`.

use std::path::Path;

use clap::Args;
use dyn_prof_client::watchpoints::{self, WatchpointList};
use dyn_prof_client::{Failure, Result, jobs};
use dyn_prof_protocol::watchpoint::Watchpoint;
use serde_json::json;

use super::flags::WatchpointFlags;
use crate::answer::Answer;
use crate::flags::JobChoice;
use crate::view::{self, Page};

/// Add watchpoints on every rank; they hold from its next step
#[derive(Debug, Args)]
pub struct Add {
    #[command(flatten)]
    job: JobChoice,
    #[command(flatten)]
    watchpoint: WatchpointFlags,
    /// Look only at the steps that are multiples of this [default: 1]
    #[arg(long, value_name = "N")]
    every: Option<u64>,
    /// What a hit does: log, pause, dump or terminate [default: log]
    #[arg(long, value_name = "ACTION")]
    on_hit: Option<String>,
}

impl Add {
    pub fn run(self) -> Result<Answer> {
        let added = self.watchpoint.read(&json!({"every": self.every, "on_hit": self.on_hit}))?;
        if added.is_empty() {
            return Err(Failure::bad_input("give --condition NAME or --recommended; see --help"));
        }
        let ids: Vec<_> = added.iter().map(Watchpoint::id).collect();
        let list = watchpoints::add(&self.job.one()?, added)?;
        answer(format!("added {}", ids.join(", ")), list)?.with("added", ids)
    }
}

/// Show the watchpoints, with their hits and what they could not see
#[derive(Debug, Args)]
pub struct List {
    #[command(flatten)]
    job: JobChoice,
}

impl List {
    pub fn run(self) -> Result<Answer> {
        answer(String::new(), watchpoints::list(&self.job.one()?)?)
    }
}

/// Remove watchpoints; with the last goes every hook
#[derive(Debug, Args)]
pub struct Remove {
    /// The job's control directory, if it must be named, and then ids or conditions' names
    #[arg(value_name = "[DIR] ID")]
    operands: Vec<String>,
    /// The same as naming it among the operands
    #[arg(long, value_name = "ID", alias = "condition", value_delimiter = ',')]
    id: Vec<String>,
    /// All of them
    #[arg(long)]
    all: bool,
}

impl Remove {
    pub fn run(mut self) -> Result<Answer> {
        let is_dir = |operand: &String| operand.contains('/') || Path::new(operand).is_dir();
        let dir = self.operands.first().is_some_and(is_dir).then(|| self.operands.remove(0));
        let names: Vec<_> = self.operands.into_iter().chain(self.id).collect();
        if names.is_empty() != self.all {
            return Err(Failure::bad_input("give either --all, or ids from `dyn-prof watch list`"));
        }
        let job = jobs::one(dir.as_deref().map(Path::new))?;
        let present = watchpoints::list(&job)?.watchpoints;
        let is_named = |name: &String, id: &String, watchpoint: &Watchpoint| {
            name == id || name == watchpoint.condition.name()
        };
        let statuses = || present.iter().map(|it| (&it.id, &it.watchpoint));
        if let Some(name) =
            names.iter().find(|name| !statuses().any(|(id, it)| is_named(name, id, it)))
        {
            return Err(Failure::bad_input(format!(
                "there is no watchpoint {name:?}; see `dyn-prof watch list`"
            )));
        }
        let chosen = statuses()
            .filter(|(id, it)| self.all || names.iter().any(|name| is_named(name, id, it)));
        let ids: Vec<_> = chosen.map(|(id, _)| id.clone()).collect();
        let list = watchpoints::remove(&job, ids.clone())?;
        let heading =
            if ids.is_empty() { String::new() } else { format!("removed {}", ids.join(", ")) };
        answer(heading, list)?.with("removed", ids)
    }
}

fn answer(heading: String, list: WatchpointList) -> Result<Answer> {
    let mut page = Page::of_lines(&heading);
    view::watchpoints::list(&mut page, &list.watchpoints);
    page.warnings(&list.warnings);
    let answer = Answer::new(page).with("watchpoints", list.watchpoints)?;
    Ok(answer.with("warnings", list.warnings)?.failing(list.failure))
}
