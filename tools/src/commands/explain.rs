//! `dyn-prof explain`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueHint};
use dyn_prof_client::Result;
use dyn_prof_client::recorded::Follower;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{HistoryChoice, values};
use crate::{follow, view};

const EXAMPLES: &str = "\
Examples:
  dyn-prof explain                             Your job on this host, so far
  dyn-prof explain run/prof --since 10m        Its last ten minutes, live or after its end
  dyn-prof explain run/prof --steps 4000-5000
  dyn-prof explain copies/n1 copies/n2         Hosts that share no disk
  dyn-prof explain run/prof --follow           Each new finding, until the job has ended
  dyn-prof explain run/prof --exec ./page-me   The same, and each goes to your command

Findings leave the exit status at 0. With --follow it is 1 if the job ended badly.";

/// Say why a job was slow, hung or died, from its history
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("following")
    .args(["follow", "exec"]).multiple(true).conflicts_with_all(["steps", "since", "top"]))]
pub struct Explain {
    #[command(flatten)]
    history: HistoryChoice,
    /// How many findings the text shows
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Print each new finding as it arises, a line of JSON each with --json, until the job has ended
    #[arg(short, long)]
    follow: bool,
    /// Run this shell command for each new finding, which is its input, as JSON. Implies --follow
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    exec: Option<OsString>,
    /// How long --follow waits for a restart [default: 30s, or 3s after a normal end]
    #[arg(long, value_name = "TIME", value_parser = values::time, requires = "following")]
    linger: Option<Duration>,
}

impl Runnable for Explain {
    const EMPTY_JSON: &str = r#"{
        "ranks": 0, "wall_ms": 0, "attempts": [], "goodput": null, "findings": [], "unseen": [],
        "error": null
    }"#;

    fn run(self, context: &Context) -> Result<Answer> {
        if self.follow || self.exec.is_some() {
            let follower = Follower::new(self.history.dirs, self.linger);
            return follow::run(follower, self.exec, context.as_text);
        }
        let (recorded, selection) = self.history.find()?;
        let explanation = recorded.explain(&selection)?;
        Answer::new(view::history::explanation(&explanation, self.top)).with_fields(explanation)
    }
}
