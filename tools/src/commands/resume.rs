//! `dyn-prof resume`.

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use dyn_prof_client::Result;
use dyn_prof_protocol::request::MAX_STEP;

use super::pause::{Target, answer};
use super::{Context, Runnable};
use crate::answer::Answer;
use crate::view::{Page, Progress};

const EXAMPLES: &str = "\
Examples:
  dyn-prof resume                       Let the job run
  dyn-prof resume --steps 1             Run one step, and pause again
  dyn-prof resume --to blocks.3.attn    Pause once that module's forward pass has returned
  dyn-prof resume --next                Pause at the next module that returns

From a pause within a step, the rest of that step is the first of --steps.";

/// Let a paused job go on: freely, for some steps, or to a module
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Resume {
    #[command(flatten)]
    target: Target,
    /// Pause again after exactly this many steps
    #[arg(long, value_name = "N", group = "until", value_parser = value_parser!(u64).range(1..=MAX_STEP))]
    steps: Option<u64>,
    /// Pause again at a module: the end of its path, its class, or a glob
    #[arg(long, value_name = "MODULE", group = "until", value_parser = NonEmptyStringValueParser::new())]
    to: Option<String>,
    /// Pause again at the next module
    #[arg(long, group = "until")]
    next: bool,
}

impl Runnable for Resume {
    const EMPTY_JSON: &str = r#"{"ranks": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let mut client = self.target.client()?;
        let module = self.to.or(self.next.then(|| "*".to_owned()));
        let is_free = self.steps.is_none() && module.is_none();
        let done = if is_free && client.is_any_stopping() {
            client.resume().map(|()| "resumed")
        } else {
            let progress = Progress::under(&Page::of_line("running"));
            client
                .run_until(self.steps, module, |pending| progress.wait_for(pending))
                .map(|()| "paused")
        };
        answer(&client, done)
    }
}
