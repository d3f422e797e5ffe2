//! `dyn-prof explain`.

use clap::Args;
use dyn_prof_client::Result;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::HistoryChoice;
use crate::view;

const EXAMPLES: &str = "\
Examples:
  dyn-prof explain                             Your job on this host, so far
  dyn-prof explain run/prof --since 10m        Its last ten minutes, live or after its end
  dyn-prof explain run/prof --steps 4000-5000
  dyn-prof explain copies/n1 copies/n2         Hosts that share no disk

Findings leave the exit status at 0.";

/// Say what slowed a job, from its history
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    #[command(flatten)]
    history: HistoryChoice,
    /// How many findings the text shows
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

impl Runnable for Explain {
    const EMPTY_JSON: &str = r#"{
        "ranks": 0, "wall_ms": 0, "attempts": [], "goodput": null, "findings": [], "unseen": [],
        "error": null
    }"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let (recorded, selection) = self.history.find()?;
        let explanation = recorded.explain(&selection)?;
        Answer::new(view::history::explanation(&explanation, self.top)).with_fields(explanation)
    }
}
