//! `dyn-prof explain`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use dyn_prof_analysis::explain::Selection;
use dyn_prof_client::Result;
use dyn_prof_client::history::Sources;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::values;
use crate::view::Page;

/// Say what slowed a job, from its history
#[derive(Debug, Args)]
pub struct Explain {
    /// The job's control directory, or copies of those of its hosts
    #[arg(value_hint = ValueHint::DirPath, required = true)]
    dirs: Vec<PathBuf>,
    /// Look only at these steps
    #[arg(long, value_name = "A-B", value_parser = values::steps)]
    steps: Option<RangeInclusive<u64>>,
    /// Look only at this much of the end of the history
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<Duration>,
}

impl Runnable for Explain {
    const EMPTY_JSON: &str = r#"{"findings": [], "goodput": null, "unseen": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let selection = Selection { steps: self.steps, since: self.since };
        let dir = self.dirs[0].display().to_string();
        let explanation = Sources::find(&self.dirs, true)?.explain(&selection, &dir);
        let mut page = Page::default();
        explanation.findings.iter().for_each(|it| page.line(&it.text));
        Answer::new(page).with_fields(explanation)
    }
}
