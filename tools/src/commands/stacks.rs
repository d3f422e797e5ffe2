//! `dyn-prof stacks`.

use std::time::Duration;

use clap::Args;
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::replies::saved_ids;
use dyn_prof_monitor::retention::removed_stacks;
use dyn_prof_protocol::id::Id;

use crate::answer::Answer;
use crate::exchange::Survey;
use crate::failure::{Failure, Result};
use crate::flags::values;
use crate::groups;
use crate::jobs::JobChoice;
use crate::view::{self, Page, Progress, words};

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

impl Stacks {
    pub fn run(self) -> Result<Answer> {
        let (control, mut survey) = if self.id.is_some() || self.last {
            let control = self.job.control()?;
            let survey = Survey::read(&control, find_saved(&control, self.id)?);
            (control, survey)
        } else {
            let job = self.job.one()?;
            let progress = Progress::under(&Page::of_line("asking for stacks"));
            let survey = Survey::ask(&job, self.timeout, |awaited| progress.wait_for(awaited))?;
            (job.control().clone(), survey)
        };

        survey.warnings.extend(removed_stacks(&control));
        let (groups, odd) = groups::group(&survey.ranks);
        let mut page = Page::default();
        view::stacks::describe(&mut page, &survey, &groups, odd.as_ref());
        let answer = Answer::new(page)
            .with("id", &survey.id)?
            .with("dir", control.path())?
            .with("odd_ranks", odd.map(|odd| odd.ranks).unwrap_or_default())?
            .with("groups", groups)?
            .with("ranks", &survey.ranks)?
            .with("missing", &survey.missing)?
            .with("warnings", &survey.warnings)?;
        Ok(answer.failing(shortfall(&survey)))
    }
}

/// `wanted` if it has saved stacks, or with no wish the last id that has.
fn find_saved(control: &ControlDir, wanted: Option<Id>) -> Result<Id> {
    let (ids, dir) = (saved_ids(control), control.path().display());
    match (wanted, ids.last()) {
        (_, None) => Err(Failure::bad_answer(format!(
            "no stacks are saved in {dir}; ask the job for some with `dyn-prof stacks`"
        ))),
        (None, Some(last)) => Ok(last.clone()),
        (Some(id), _) if ids.contains(&id) => Ok(id),
        (Some(id), Some(last)) => Err(Failure::bad_answer(format!(
            "no stacks are saved as {id} in {dir}; --last shows the latest, {last}{}",
            removed_stacks(control).map(|it| format!(". {it}")).unwrap_or_default()
        ))),
    }
}

fn shortfall(survey: &Survey) -> Option<Failure> {
    let who = match (survey.missing.as_slice(), survey.ranks.as_slice()) {
        ([], []) => "any rank".to_owned(),
        ([], _) => return None,
        (missing, _) => words::ranks(missing.iter().map(|it| it.rank)),
    };
    Some(Failure::bad_answer(format!("there are no stacks from {who}")))
}
