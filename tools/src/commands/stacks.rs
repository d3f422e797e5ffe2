//! `dyn-prof stacks`.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use dyn_prof_client::{Failure, Replies, Result, jobs, stacks, words};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::stacks::RankStacks;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{JobChoice, values};
use crate::view::{self, Page, Progress};

const EXAMPLES: &str = "\
Examples:
  dyn-prof stacks                    Where is each rank now?
  dyn-prof stacks run/prof --last    The stacks that were saved last, even if the job has ended
  dyn-prof stacks run/prof --id 20260314-091500-123-5f3a9c1e

Each rank reads its own stacks, so this needs no root or ptrace, and stops no thread.";

/// Show where each rank's Python threads are, with equal stacks grouped
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Stacks {
    #[command(flatten)]
    job: JobChoice,
    /// Show the stacks that were saved under this id, and ask for none
    #[arg(long)]
    id: Option<Id>,
    /// Show the stacks that were saved last, and ask for none
    #[arg(long, conflicts_with = "id")]
    last: bool,
    /// How long to wait for the ranks to answer
    #[arg(long, value_name = "TIME", value_parser = values::timeout, default_value = "15s")]
    timeout: Duration,
}

impl Runnable for Stacks {
    const EMPTY_JSON: &str = r#"{
        "id": null, "dir": null, "odd_ranks": [], "groups": [], "ranks": [], "missing": [],
        "warnings": [], "error": null
    }"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let (control, replies, ended) = if self.id.is_some() || self.last {
            let control = jobs::control(self.job.dir.as_deref())?;
            let replies = stacks::read(&control, self.id)?;
            (control, replies, BTreeSet::new())
        } else {
            let job = self.job.one()?;
            let progress = Progress::under(&Page::of_line("asking for stacks"));
            let replies = stacks::ask(&job, self.timeout, |awaited| progress.wait_for(awaited))?;
            (job.control().clone(), replies, stacks::ended_ranks(&job))
        };

        let (groups, odd) = stacks::group(replies.values(), &ended);
        let mut page = Page::default();
        view::stacks::describe(&mut page, &replies, &groups, odd.as_ref());
        let answer = Answer::new(page)
            .with("id", &replies.id)?
            .with("dir", control.path())?
            .with("odd_ranks", odd.map(|odd| odd.ranks).unwrap_or_default())?
            .with("groups", groups)?
            .with("ranks", Vec::from_iter(replies.values()))?
            .with("missing", &replies.missing)?
            .with("warnings", &replies.warnings)?;
        Ok(answer.failing(failure(&replies)))
    }
}

fn failure(replies: &Replies<RankStacks>) -> Option<Failure> {
    let who = match (replies.missing.as_slice(), replies.answers.as_slice()) {
        ([], []) => "any rank".to_owned(),
        ([], _) => return None,
        (missing, _) => words::ranks(missing.iter().map(|it| it.rank)),
    };
    Some(Failure::bad_answer(format!("there are no stacks from {who}")))
}
