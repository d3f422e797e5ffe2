//! `dyn-prof compare`.

use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_analysis::compare::{self, Error, Mode, Options, Report, Tolerance};
use dyn_prof_client::{Failure, Result};

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::values;
use crate::output::Output;
use crate::view::compare::{self as view, Question};

const EXAMPLES: &str = "\
Examples:
  dyn-prof compare good/prof bad/prof                  Where two runs part
  dyn-prof compare bad/prof                            Where a NaN comes from
  dyn-prof compare ID/step7/rank0 ID/step7/rank1       One rank against another
  dyn-prof compare cpu/ gpu/ --tolerance float32=1e-3 --csv values.csv";

/// Name the layer where two dumps part, or where one dump's first NaN comes from
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Compare {
    /// The reference: a dump.json, or a directory of dumps, ours or msprobe's
    #[arg(value_hint = ValueHint::AnyPath)]
    a: PathBuf,
    /// The run in doubt. Without it, A is searched for NaN and Inf
    #[arg(value_hint = ValueHint::AnyPath)]
    b: Option<PathBuf>,
    /// tensors, checksums or statistics [default: the first that both dumps have]
    #[arg(long, requires = "b", value_parser = mode)]
    mode: Option<Mode>,
    /// The relative error to allow, for all floats or one dtype; may be repeated
    #[arg(long, requires = "b", value_name = "[DTYPE=]SHARE")]
    tolerance: Vec<Tolerance>,
    /// An absolute error that is as good as none
    #[arg(long, requires = "b", value_name = "ERROR", value_parser = Tolerance::amount)]
    abs_tolerance: Option<f64>,
    /// Only these steps, such as 3,10-12
    #[arg(long, value_name = "STEPS", value_delimiter = ',', value_parser = values::steps)]
    steps: Vec<RangeInclusive<u64>>,
    /// Only these ranks, such as 0,2,8-11
    #[arg(long, value_name = "RANKS", value_parser = values::ranks)]
    rank_list: Vec<Vec<u32>>,
    /// How many of the earliest differences to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Also write a row for each value
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    csv: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "csv")]
    force: bool,
}

impl Runnable for Compare {
    const EMPTY_JSON: &str = r#"{
        "first_difference": null, "differences": 0, "earliest": [], "mode": null, "dumps": 0,
        "entries": 0, "warnings": [], "error": null
    }"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let is_tolerant = !self.tolerance.is_empty() || self.abs_tolerance.is_some();
        if is_tolerant && self.mode == Some(Mode::Checksums) {
            let remedy =
                "checksums allow no error; leave out the tolerance, or choose another mode";
            return Err(Failure::bad_input(remedy));
        }
        let report = match &self.csv {
            Some(path) => self.report_with_csv(&Output::new(path, self.force)?)?,
            None => self.report(None).map_err(Failure::bad_input)?,
        };

        let question = if self.b.is_some() { Question::Differences } else { Question::NonFinite };
        let mut page = view::text(&report, question);
        if let Some(path) = &self.csv {
            page.paragraph();
            page.line(format!("wrote {}", path.display()));
        }
        Answer::new(page)
            .failing(view::failure(&report, question).map(Failure::bad_answer))
            .with("first_difference", report.first_difference)?
            .with("differences", report.differences)?
            .with("earliest", report.listed)?
            .with("mode", report.mode)?
            .with("dumps", report.dumps)?
            .with("entries", report.entries)?
            .with("warnings", report.warnings)
    }
}

impl Compare {
    fn report_with_csv(&self, output: &Output) -> Result<Report> {
        output.write(|file| {
            let mut csv = BufWriter::new(file);
            let report = self.report(Some(&mut csv)).map_err(|error| match error {
                Error::Csv(error) => output.failure(&error),
                other => Failure::bad_input(other),
            })?;
            csv.flush().map(|()| report).map_err(|error| output.failure(&error))
        })
    }

    fn report(&self, csv: Option<&mut dyn Write>) -> Result<Report, Error> {
        let options = Options {
            mode: self.mode,
            tolerances: self.tolerance.clone(),
            absolute_tolerance: self.abs_tolerance,
            steps: self.steps.clone(),
            ranks: self.rank_list.concat(),
            listed: self.top,
        };
        match &self.b {
            Some(b) => compare::compare(&self.a, b, &options, csv),
            None => compare::find_non_finite(&self.a, &options, csv),
        }
    }
}

fn mode(text: &str) -> Result<Mode, String> {
    let mode = Mode::ALL.into_iter().find(|mode| mode.name() == text);
    mode.ok_or_else(|| format!("write one of {}", Mode::ALL.map(Mode::name).join(", ")))
}
