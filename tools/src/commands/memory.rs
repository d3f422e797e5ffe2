//! `dyn-prof memory`.

use clap::Args;
use dyn_prof_client::Result;
use serde_json::json;

use super::capture::{self, WaitFlags};
use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{JobChoice, RequestFlags, given};
use crate::view;

const EXAMPLES: &str = "\
Examples:
  dyn-prof memory                                      Five steps on every rank
  dyn-prof memory run/prof --active 50 --rank-list 0   A leak that does not come in every step";

/// Say what fills the memory at its peak, and which line leaves some behind
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, mut_arg("active", |it| it.help("Steps to follow [default: 5]")))]
pub struct Memory {
    #[command(flatten)]
    job: JobChoice,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    request: RequestFlags,
}

impl Runnable for Memory {
    const EMPTY_JSON: &str = capture::EMPTY_JSON;

    fn run(self, _: &Context) -> Result<Answer> {
        let parsed = self.request.read(given(json!({"task": "memory"})))?;
        capture::run(&self.job.one()?, parsed, &self.wait, view::memory::describe)
    }
}
