//! `dyn-prof stacks`.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use dyn_prof_client::outside::{self, Survey};
use dyn_prof_client::{Failure, Replies, Result, jobs, stacks, words};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::stacks::RankStacks;
use dyn_prof_protocol::text::counted;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{JobChoice, values};
use crate::view::{self, Page, Progress};

const EXAMPLES: &str = "\
Examples:
  dyn-prof stacks                    Where is each rank now?
  dyn-prof stacks run/prof --last    The stacks that were saved last, even if the job has ended
  dyn-prof stacks run/prof --id 20260314-091500-123-5f3a9c1e
  dyn-prof stacks --pid 4242         Any Python process and its descendants, with or without dyn_prof

No thread is stopped. Each rank reads its own stacks, so only --pid needs the right to ptrace.";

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
    /// Read this process and its descendants from outside, whether or not they have joined
    #[arg(long, conflicts_with_all = ["dir", "id", "last", "timeout"])]
    pid: Option<u32>,
    /// How long to wait for the ranks to answer
    #[arg(long, value_name = "TIME", value_parser = values::timeout, default_value = "15s")]
    timeout: Duration,
}

impl Runnable for Stacks {
    const EMPTY_JSON: &str = r#"{
        "id": null, "dir": null, "odd_ranks": [], "groups": [], "ranks": [], "missing": [],
        "worker_groups": [], "warnings": [], "error": null
    }"#;

    fn run(self, _: &Context) -> Result<Answer> {
        if let Some(pid) = self.pid {
            return from_outside(pid);
        }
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
        let workers = stacks::group_workers(replies.values());
        let mut page = Page::default();
        view::stacks::describe(&mut page, &replies, &groups, odd.as_ref());
        view::stacks::workers(&mut page, &workers);
        let answer = Answer::new(page)
            .with("id", &replies.id)?
            .with("dir", control.path())?
            .with("odd_ranks", odd.map(|odd| odd.ranks).unwrap_or_default())?
            .with("groups", groups)?
            .with("worker_groups", workers)?
            .with("ranks", Vec::from_iter(replies.values()))?
            .with("missing", &replies.missing)?
            .with("warnings", &replies.warnings)?;
        Ok(answer.failing(failure(&replies)))
    }
}

fn from_outside(pid: u32) -> Result<Answer> {
    let survey = Survey::under(pid)?;
    let (ranks, others) = (outside::rank_stacks(&survey), outside::other_groups(&survey));
    let (groups, odd) = stacks::group(&ranks, &BTreeSet::new());
    let workers = stacks::group_workers(&ranks);
    let (missing, warnings) = (survey.missing(), survey.warnings());

    let mut page = Page::default();
    page.line(format!(
        "under process {pid}: {}, innermost call first",
        counted(ranks.len(), "rank")
    ));
    view::stacks::findings(&mut page, odd.as_ref(), &missing, &warnings);
    view::stacks::threads(&mut page, &groups, |members| {
        view::stacks::pids(ranks.iter().filter(|it| members.contains(&it.rank)).map(|it| it.pid))
    });
    view::stacks::workers(&mut page, &workers);
    view::stacks::others(&mut page, &others);
    let answer = Answer::new(page)
        .with("id", None::<Id>)?
        .with("dir", None::<&str>)?
        .with("odd_ranks", odd.map(|odd| odd.ranks).unwrap_or_default())?
        .with("groups", groups)?
        .with("worker_groups", workers)?
        .with("other_groups", others)?
        .with("ranks", Vec::from_iter(survey.ranks().into_iter().map(|it| it.1)))?
        .with("processes", &survey.processes)?
        .with("missing", &missing)?
        .with("warnings", warnings)?;
    let who = (!missing.is_empty()).then(|| words::ranks(missing.iter().map(|it| it.rank)));
    Ok(answer
        .failing(who.map(|who| Failure::bad_answer(format!("there are no stacks from {who}")))))
}

fn failure(replies: &Replies<RankStacks>) -> Option<Failure> {
    let who = match (replies.missing.as_slice(), replies.answers.as_slice()) {
        ([], []) => "any rank".to_owned(),
        ([], _) => return None,
        (missing, _) => words::ranks(missing.iter().map(|it| it.rank)),
    };
    Some(Failure::bad_answer(format!("there are no stacks from {who}")))
}
