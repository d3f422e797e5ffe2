//! `dyn-prof merge`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_analysis::merge::{Basis, MergeError, Merged, Options, Part, merge};
use dyn_prof_analysis::trace::Codec;
use dyn_prof_analysis::words;
use dyn_prof_client::{Failure, Result, traces};
use dyn_prof_protocol::text::counted;

use super::{Context, Runnable, slice};
use crate::answer::Answer;
use crate::flags::values;
use crate::output::Output;
use crate::view::Column::{Left, Right};
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof merge run/prof/captures/ID -o all.json.gz
  dyn-prof merge rank0.pt.trace.json rank8.pt.trace.json --steps 120-122 -o two.json";

/// Make one trace of many ranks for Perfetto, with their clocks aligned
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Merge {
    /// Traces (plain, gzip or zstd), or directories of them
    #[arg(required = true, value_name = "TRACE", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Only this step or range of them, such as 120 or 120-122
    #[arg(long, value_parser = values::steps)]
    steps: Option<RangeInclusive<u64>>,
    /// Do not align the clocks, as when all ranks ran on one host
    #[arg(long)]
    keep_clocks: bool,
    /// The new trace, which is compressed if its name ends in .gz or .zst
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    force: bool,
}

impl Runnable for Merge {
    const EMPTY_JSON: &str =
        r#"{"file": null, "ranks": [], "steps": [], "events": 0, "warnings": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let files = traces::find(&self.paths)?;
        self.refuse_to_replace(&files)?;
        let output = Output::new(&self.output, self.force)?;
        let options = Options {
            steps: self.steps.clone(),
            keeps_clocks: self.keep_clocks,
            codec: Codec::of_path(&self.output),
        };
        let merged = output.write(|file| {
            merge(&files, options, file).map_err(|error| match error {
                MergeError::At(trace, error) => slice::failure(error, &trace, &output),
                MergeError::Write(error) => output.failure(&error),
            })
        })?;
        Answer::new(self.page(&merged))
            .with("file", self.output.to_string_lossy())?
            .with_fields(merged)
    }
}

impl Merge {
    fn refuse_to_replace(&self, traces: &[PathBuf]) -> Result<()> {
        let Ok(output) = self.output.canonicalize() else { return Ok(()) };
        if traces.iter().any(|trace| trace.canonicalize().is_ok_and(|trace| trace == output)) {
            let name = self.output.display();
            let text = format!("{name} is one of the traces to merge; choose another name");
            return Err(Failure::bad_input(text));
        }
        Ok(())
    }

    fn page(&self, merged: &Merged) -> Page {
        let ends = merged.steps.first().zip(merged.steps.last());
        let mut page = Page::of_line(format!(
            "wrote {}: {}, {}, {}",
            self.output.display(),
            counted(merged.ranks.len(), "trace"),
            ends.map_or("no steps".into(), |(&first, &last)| words::steps(first, last)),
            counted(merged.events as usize, "event"),
        ));
        page.table(
            [Left("trace"), Left("aligned on"), Right("offset"), Right("matches"), Right("spread")],
            &Vec::from_iter(merged.ranks.iter().map(row)),
        );
        page.warnings(&merged.warnings);
        page
    }
}

fn row(Part { label, alignment, .. }: &Part) -> [String; 5] {
    let time = |ns: i128| words::millis(ns.unsigned_abs() as f64 / 1e6);
    let sign = if alignment.offset_ns < 0 { '-' } else { '+' };
    let [offset, matches, spread] = match alignment.basis {
        Basis::Reference | Basis::Nothing | Basis::Kept => Default::default(),
        _ => [
            format!("{sign}{}", time(alignment.offset_ns)),
            alignment.matches.to_string(),
            time(alignment.spread_ns),
        ],
    };
    [label.clone(), alignment.basis.to_string(), offset, matches, spread]
}
