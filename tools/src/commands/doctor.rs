//! `dyn-prof doctor`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use dyn_prof_client::doctor::{self, Check, Level};
use dyn_prof_client::{Failure, Result};
use dyn_prof_protocol::text::counted;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::engine::Engine;
use crate::flags::values;
use crate::selftest;
use crate::view::Page;

const SELFTEST_LIMIT: Duration = Duration::from_secs(55);

const EXAMPLES: &str = "\
Examples:
  dyn-prof doctor             This host, and all your jobs on it
  dyn-prof doctor run/prof    Why this job is not seen, or does not answer
  dyn-prof doctor --selftest  Try every task on a small job, before you trust it with yours

Run it where the job runs, and as the job's user. It changes nothing.";

/// Say why a job is not seen or a capture cannot work, and what to do
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor {
    /// The job's control directory [default: every job on this host]
    #[arg(value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// Run a small job, on the GPU if there is one, and check that no request harms it
    #[arg(long, conflicts_with = "dir")]
    selftest: bool,
    /// Give up on the self-test after this long [default: 55s]
    #[arg(long, value_name = "TIME", value_parser = values::timeout, requires = "selftest")]
    timeout: Option<Duration>,
}

impl Runnable for Doctor {
    const EMPTY_JSON: &str = r#"{"findings": [], "error": null}"#;

    fn run(self, context: &Context) -> Result<Answer> {
        if self.selftest {
            return test(context.engine()?, self.timeout.unwrap_or(SELFTEST_LIMIT));
        }
        let (checks, mut page) = (doctor::examine(self.dir.as_deref()), Page::default());
        let failure = list(&mut page, &checks);
        Ok(Answer::new(page).with("findings", checks)?.failing(failure))
    }
}

fn test(engine: &dyn Engine, limit: Duration) -> Result<Answer> {
    let python = engine.python().map_err(Failure::bad_input)?;
    let report = selftest::run(&python, limit).map_err(|error| {
        Failure::bad_answer(format!("cannot start a job: {error}; see what `dyn-prof doctor` says"))
    })?;
    let mut page = Page::default();
    for (name, value) in &report.system {
        page.line(format!("{name:<8} {}", value.as_str().unwrap_or_default()));
    }
    page.paragraph();
    let failure = list(&mut page, report.checks.iter().map(|it| &it.result));
    if !report.output.is_empty() {
        page.paragraph();
        page.line("The job's output ended with:");
        report.output.iter().for_each(|line| page.line(format!("  {line}")));
    }
    let answer = Answer::new(page)
        .with("findings", report.checks)?
        .with("system", report.system)?
        .with("output", report.output)?;
    Ok(answer.failing(failure))
}

/// Writes `checks` on `page`, and returns the failure that they make.
fn list<'a>(page: &mut Page, checks: impl IntoIterator<Item = &'a Check>) -> Option<Failure> {
    let mut problems = 0;
    for result in checks {
        page.line(format!("{:<8} {}", result.level.word(), result.text));
        if let Some(remedy) = &result.remedy {
            page.line(format!("{:<8} {remedy}", ""));
        }
        problems += usize::from(result.level == Level::Problem);
    }
    (problems > 0).then(|| Failure::bad_answer(format!("found {}", counted(problems, "problem"))))
}
