//! `dyn-prof doctor`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_monitor::text::counted;

use crate::answer::Answer;
use crate::diagnosis::{self, Level};
use crate::failure::{Failure, Result};
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof doctor             This host, and all your jobs on it
  dyn-prof doctor run/prof    Why this job is not seen, or does not answer

Run it where the job runs, and as the job's user. It changes nothing.";

/// Say why a job is not seen or a capture cannot work, and what to do
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor {
    /// The job's control directory [default: every job on this host]
    #[arg(value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
}

impl Doctor {
    pub fn run(self) -> Result<Answer> {
        let findings = diagnosis::examine(self.dir.as_deref());
        let mut page = Page::default();
        for finding in &findings {
            page.line(format!("{:<8} {}", finding.level.word(), finding.text));
            if let Some(remedy) = &finding.remedy {
                page.line(format!("{:<8} {remedy}", ""));
            }
        }
        let problems = findings.iter().filter(|it| it.level == Level::Problem).count();
        let failure = (problems > 0)
            .then(|| Failure::bad_answer(format!("found {}", counted(problems, "problem"))));
        Ok(Answer::new(page).with("findings", findings)?.failing(failure))
    }
}
