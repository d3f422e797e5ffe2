//! `dyn-prof watch recheck`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_client::{Failure, Result, watchpoints};
use serde_json::json;

use super::flags::WatchpointFlags;
use crate::answer::Answer;
use crate::flags::JobChoice;
use crate::view::{self, Page};

/// Test the watchpoints against a paused job's tensors, or against a saved dump
#[derive(Debug, Args)]
pub struct Recheck {
    #[command(flatten)]
    job: JobChoice,
    /// A dump to test instead, with the watchpoint that the flags give or else the job's
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    dump: Option<PathBuf>,
    #[command(flatten)]
    watchpoint: WatchpointFlags,
}

impl Recheck {
    pub fn run(self) -> Result<Answer> {
        let mut watchpoints = self.watchpoint.read(&json!({}))?;
        if self.dump.is_none() && !watchpoints.is_empty() {
            return Err(Failure::bad_input(
                "a paused job is tested with its own watchpoints; `dyn-prof watch add` it, or give --dump",
            ));
        }
        if watchpoints.is_empty() {
            let list = watchpoints::list(&self.job.one()?)?;
            watchpoints.extend(list.watchpoints.into_iter().map(|it| it.watchpoint));
            if watchpoints.is_empty() {
                let none =
                    || Failure::bad_answer("there is no watchpoint; `dyn-prof watch add` one");
                return Err(list.failure.unwrap_or_else(none));
            }
        }
        let (found, failure) = match &self.dump {
            Some(dump) => (watchpoints::recheck_dump(dump, watchpoints)?, None),
            None => watchpoints::recheck(&self.job.one()?)?,
        };

        let mut page = Page::default();
        view::watchpoints::hits(&mut page, &found.hits);
        if found.hits.is_empty() && failure.is_none() {
            page.line("no hits");
        }
        page.warnings(&found.warnings);
        let answer =
            Answer::new(page).with("hits", found.hits)?.with("warnings", found.warnings)?;
        Ok(answer.failing(failure))
    }
}
