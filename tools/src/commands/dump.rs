//! `dyn-prof dump`.

use clap::Args;
use dyn_prof_client::Result;
use dyn_prof_protocol::receipt::Receipt;
use serde::Serialize;
use serde_json::json;

use super::capture::{self, WaitFlags};
use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::{JobChoice, RequestFlags, Switch, given};
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof dump                                 Each module's statistics, for one step
  dyn-prof dump --level mix --steps 300,310-312
  dyn-prof dump --tensors --list 'blocks.*.attn' --data-mode forward --rank-list 0
  dyn-prof dump --config config.json            msprobe's own file

Then `dyn-prof compare` finds the first NaN in one dump, or where two part.";

/// Record the statistics or values of a job's tensors
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Dump {
    #[command(flatten)]
    job: JobChoice,
    #[command(flatten)]
    wait: WaitFlags,
    #[command(flatten)]
    section: DumpFlags,
    #[command(flatten)]
    request: RequestFlags,
}

impl Runnable for Dump {
    const EMPTY_JSON: &str = capture::EMPTY_JSON;

    fn run(self, _: &Context) -> Result<Answer> {
        let keys = json!({"task": "dump", "dump": given(json!(self.section))});
        let parsed = self.request.read(given(keys))?;
        capture::run(&self.job.one()?, parsed, &self.wait, point_to_compare)
    }
}

fn point_to_compare(page: &mut Page, receipts: &[Receipt]) {
    // Each is in <capture>/step<N>/rank<R>/.
    if let Some(dump) = receipts.iter().find_map(|it| it.files.first()?.ancestors().nth(3)) {
        page.line(format!("next: dyn-prof compare {} [OTHER]", dump.display()));
    }
}

/// The keys of the section `dump`.
#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "The dump")]
struct DumpFlags {
    /// Modules (L0), operators (L1), or both (mix) [default: L0]
    #[arg(long)]
    level: Option<String>,
    /// The job's steps to record, such as 3,10-12; they set the window, unless flags do
    #[arg(long)]
    steps: Option<String>,
    /// Record each step from one entry to another
    #[arg(long, value_name = "FIRST[,LAST]", value_delimiter = ',')]
    scope: Option<Vec<String>>,
    /// Record only the entries with these names or globs
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    list: Option<Vec<String>>,
    /// Record only some of: input, output, forward, backward [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    data_mode: Option<Vec<String>>,
    /// statistics, or md5 to add a checksum [default: statistics]
    #[arg(long, value_name = "MODE")]
    summary_mode: Option<String>,
    /// Save the values of all recorded tensors
    #[arg(long, switch = true)]
    tensors: Option<bool>,
    /// Save the values of these entries' tensors
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tensor_list: Option<Vec<String>>,
    /// safetensors or pt [default: safetensors]
    #[arg(long, value_name = "FORMAT")]
    tensor_format: Option<String>,
    /// Run compiled code eagerly, to see inside it; this can change the job's numbers
    #[arg(long, switch = true)]
    force_eager: Option<bool>,
}
