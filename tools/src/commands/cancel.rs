//! `dyn-prof cancel`.

use std::time::Duration;

use clap::Args;
use dyn_prof_client::Result;
use dyn_prof_client::cancel::{Cancelled, cancel};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::public_status;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{JobChoice, values};
use crate::view::{self, Page, Progress};

const EXAMPLES: &str = "\
Examples:
  dyn-prof cancel    End the running capture, and drop the requests that wait
  dyn-prof cancel run/prof --id 20260314-091500-123-5f3a9c1e

A running capture stops at the end of the current step, and keeps what it has recorded.";

/// End a job's captures, running or waiting
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Cancel {
    #[command(flatten)]
    job: JobChoice,
    /// End only this capture
    #[arg(long)]
    id: Option<Id>,
    /// How long to wait for the ranks to stop
    #[arg(long, value_name = "TIME", value_parser = values::timeout, default_value = "30s")]
    timeout: Duration,
}

impl Runnable for Cancel {
    const EMPTY_JSON: &str = r#"{"cancelled": [], "ranks": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let job = self.job.one()?;
        let progress = Progress::under(&Page::of_line("cancelling"));
        let Cancelled { ids, job, failure } =
            cancel(&job, self.id, self.timeout, |pending| progress.wait_for(pending))?;

        let mut page = Page::default();
        for id in &ids {
            page.line(format!("cancelled {id}"));
        }
        if ids.is_empty() {
            page.line("nothing to cancel");
        }
        view::job::tabulate(&mut page, &job.ranks);
        let ranks = public_status::ranks(&job);
        Ok(Answer::new(page).with("cancelled", ids)?.with("ranks", ranks)?.failing(failure))
    }
}
