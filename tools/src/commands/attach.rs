//! `dyn-prof attach`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use dyn_prof_client::outside::attach::{Numbering, attach};
use dyn_prof_client::{Failure, Result, outside, words};

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::values;
use crate::view::{Page, Progress};

const EXAMPLES: &str = "\
Examples:
  dyn-prof attach 4242 --dir run/prof    Then, say: dyn-prof profile run/prof

The job must run PyTorch on Python 3.14 or newer, and need not have dyn-prof installed. This takes
the right to ptrace it. For a job that hangs, or an older Python, use `dyn-prof stacks --pid PID`.";

/// Make a running job join, though it was started without dyn_prof
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Attach {
    /// The process id of its launcher, or of any one of its ranks on this host
    pid: u32,
    /// The control directory to give it [default: $DYN_PROF_DIR, or ./dyn-prof-job]
    #[arg(long, value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// How long to wait for the ranks to join, which takes up to three steps
    #[arg(long, value_name = "TIME", value_parser = values::timeout, default_value = "60s")]
    timeout: Duration,
}

impl Runnable for Attach {
    const EMPTY_JSON: &str =
        r#"{"dir": null, "ranks": [], "missing": [], "warnings": [], "error": null}"#;

    fn run(self, context: &Context) -> Result<Answer> {
        let job = outside::job_of(self.pid)?;
        let modules = context.engine()?.modules().map_err(Failure::bad_input)?;
        let who = words::ranks(job.ranks().iter().map(|it| it.0));
        let progress = Progress::under(&Page::of_line(format!("attaching to {who}")));
        let mut outcome = attach(&job, self.dir.as_deref(), &modules, self.timeout)?;
        drop(progress);
        outcome.warnings.extend(job.warnings());

        let mut page = Page::default();
        let joined = outcome.joined.iter().map(|it| (it.rank, describe(it.numbering)));
        let missing = outcome.missing.iter().map(|it| (it.rank, it.reason.as_str()));
        words::by_ranks(joined.chain(missing)).into_iter().for_each(|line| page.line(line));
        page.warnings(&outcome.warnings);
        let dir = outcome.joined.first().map(|it| &it.dir);
        if let Some(dir) = dir {
            page.line(format!("look inside with `dyn-prof profile {}`", dir.display()));
        }
        let failure = (!outcome.missing.is_empty()).then(|| {
            let who = words::ranks(outcome.missing.iter().map(|it| it.rank));
            Failure::bad_answer(format!("{who} did not join"))
        });
        let answer = Answer::new(page)
            .with("dir", dir)?
            .with("ranks", &outcome.joined)?
            .with("missing", &outcome.missing)?
            .with("warnings", &outcome.warnings)?;
        Ok(answer.failing(failure))
    }
}

fn describe(numbering: Numbering) -> &'static str {
    match numbering {
        Numbering::Kept => "had joined already",
        Numbering::Trainer => "joined, with the trainer's step numbers",
        Numbering::Optimizer => "joined, with steps numbered by the optimizer's count of updates",
        Numbering::Collectives => "joined, with steps numbered from one that they all were in",
        Numbering::Unaligned => "joined, with steps numbered from now",
    }
}
