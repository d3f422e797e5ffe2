//! Which history to read, and which part of it.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use dyn_prof_analysis::explain::Selection;
use dyn_prof_client::Result;
use dyn_prof_client::recorded::Recorded;

use super::values;

#[derive(Debug, Args)]
pub struct HistoryChoice {
    /// The job's control directory, or copies of those of its hosts [default: found on this host]
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub dirs: Vec<PathBuf>,
    /// Look only at a step or a range of them, such as 120 or 120-122
    #[arg(long, value_name = "A-B", value_parser = values::steps)]
    steps: Option<RangeInclusive<u64>>,
    /// Look only at this much of the end of the history, such as 10m
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<Duration>,
}

impl HistoryChoice {
    pub fn find(self) -> Result<(Recorded, Selection)> {
        Ok((Recorded::find(self.dirs)?, Selection { steps: self.steps, since: self.since }))
    }
}
