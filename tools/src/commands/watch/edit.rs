//! `dyn-prof watch add`, `list` and `remove`.

use std::time::{Duration, Instant};

use clap::Args;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::status::State;
use dyn_prof_protocol::watchpoint::{WatchQuery, Watchpoint};
use serde_json::json;

use super::flags::WatchpointFlags;
use crate::answer::Answer;
use crate::exchange::watchpoints::Roll;
use crate::failure::{Failure, Result};
use crate::jobs::JobChoice;
use crate::view::{self, Page};

/// How long `add` stays for a first step, to say whether the names matched.
const FIRST_STEP: Duration = Duration::from_secs(3);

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
        let (job, began) = (self.job.one()?, Instant::now());
        let ids: Vec<_> = added.iter().map(Watchpoint::id).collect();
        let soon = added.iter().filter(|it| it.every.get() == 1 && it.is_due(1));
        let soon: Vec<_> = soon.map(Watchpoint::id).collect();
        let mut roll = Roll::call(&job, WatchQuery::Add(added))?;
        while roll.failure.is_none() && !roll.has_tried(&soon) && may_step(&job, began) {
            std::thread::sleep(Duration::from_millis(100));
            roll = Roll::call(&job, WatchQuery::List)?;
        }
        answer(format!("added {}", ids.join(", ")), roll)?.with("added", ids)
    }
}

/// Whether a whole step of `job` may yet end in the time that is left.
fn may_step(job: &Snapshot, began: Instant) -> bool {
    let left_ms = FIRST_STEP.saturating_sub(began.elapsed()).as_secs_f64() * 1e3;
    let job = job.retake();
    job.ranks()
        .all(|it| it.record.status != State::Paused && it.step_ms.is_some_and(|ms| ms < left_ms))
}

/// Show the watchpoints, with their hits and what they could not see
#[derive(Debug, Args)]
pub struct List {
    #[command(flatten)]
    job: JobChoice,
}

impl List {
    pub fn run(self) -> Result<Answer> {
        answer(String::new(), Roll::call(&self.job.one()?, WatchQuery::List)?)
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
        let is_dir =
            |operand: &String| operand.contains('/') || std::path::Path::new(operand).is_dir();
        let dir = self.operands.first().is_some_and(is_dir).then(|| self.operands.remove(0).into());
        let names: Vec<_> = self.operands.into_iter().chain(self.id).collect();
        if names.is_empty() != self.all {
            return Err(Failure::bad_input("give either --all, or ids from `dyn-prof watch list`"));
        }
        let job = JobChoice::of(dir).one()?;
        let present = Roll::call(&job, WatchQuery::List)?.watchpoints;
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
        let roll = Roll::call(&job, WatchQuery::Remove(ids.clone()))?;
        let heading =
            if ids.is_empty() { String::new() } else { format!("removed {}", ids.join(", ")) };
        answer(heading, roll)?.with("removed", ids)
    }
}

fn answer(heading: String, roll: Roll) -> Result<Answer> {
    let mut page = Page::of_lines(&heading);
    view::watchpoints::list(&mut page, &roll.watchpoints);
    page.warnings(&roll.warnings);
    let answer = Answer::new(page).with("watchpoints", roll.watchpoints)?;
    Ok(answer.with("warnings", roll.warnings)?.failing(roll.failure))
}
