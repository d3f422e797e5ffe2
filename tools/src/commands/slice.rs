//! `dyn-prof slice`.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use dyn_prof_analysis::trace::{self, Codec, SliceError, TraceError};
use dyn_prof_client::{Failure, Result, traces, words};
use dyn_prof_protocol::text::counted;

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::values;
use crate::output::Output;
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof slice rank0.pt.trace.json --steps 120 -o step120.json
  dyn-prof slice rank0.pt.trace.json.zst --steps 120-122 -o part.json.gz";

/// Cut steps out of a large trace, with their kernels and flows
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Slice {
    /// A trace: plain, gzip or zstd
    #[arg(value_hint = ValueHint::FilePath)]
    trace: PathBuf,
    /// A step or a range of them, such as 120 or 120-122
    #[arg(long, value_parser = values::steps)]
    steps: RangeInclusive<u64>,
    /// The new trace, which is compressed if its name ends in .gz or .zst
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    force: bool,
}

impl Runnable for Slice {
    const EMPTY_JSON: &str =
        r#"{"file": null, "steps": [], "events": 0, "kernels": 0, "warnings": [], "error": null}"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let output = Output::new(&self.output, self.force)?;
        let explain = |error| failure(error, &self.trace, &output);
        let source = File::open(&self.trace).map_err(|it| explain(TraceError::Read(it).into()))?;
        let codec = Codec::of_path(&self.output);
        let sliced = output
            .write(|file| trace::slice(source, self.steps.clone(), codec, file).map_err(explain))?;

        let ends = sliced.steps.first().zip(sliced.steps.last());
        let mut page = Page::of_line(format!(
            "wrote {}: {}, {}, {}",
            self.output.display(),
            ends.map_or("no steps".into(), |(&first, &last)| words::steps(first, last)),
            counted(sliced.events as usize, "event"),
            counted(sliced.kernels as usize, "kernel"),
        ));
        page.warnings(&sliced.warnings);
        Answer::new(page)
            .with("file", self.output.to_string_lossy())?
            .with("steps", sliced.steps)?
            .with("events", sliced.events)?
            .with("kernels", sliced.kernels)?
            .with("warnings", sliced.warnings)
    }
}

/// Says why events of `trace` did not get into `output`, and what to do.
pub(super) fn failure(error: SliceError, trace: &Path, output: &Output) -> Failure {
    match error {
        SliceError::Trace(TraceError::Write(error)) => output.failure(&error),
        SliceError::Trace(error) => traces::unusable(trace, &error),
        error => Failure::bad_input(format!("{}: {error}", trace.display())),
    }
}
