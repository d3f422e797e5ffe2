//! `dyn-prof replay`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_analysis::crosscheck::{Call, Report};
use dyn_prof_client::{Failure, Result};

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::engine::Setup;
use crate::view::Page;

const EXAMPLES: &str = "\
Examples:
  dyn-prof replay captures/ID/rank0.calls/step7.41.mylib.scale.default.safetensors --import mylib

It exits with 1 if the call is wrong again. One that was wrong only in the job points to a fault \
that comes and goes, or to that job's own device.";

/// Run a call that `crosscheck` saved again, and check it
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Replay {
    /// A file in a capture's rank<R>.calls/
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// A Python module that defines the operator, unless it is torch's own
    #[arg(long = "import", value_name = "MODULE")]
    imports: Vec<String>,
}

impl Runnable for Replay {
    const EMPTY_JSON: &str = r#"{"op": null, "saved": null, "replayed": null, "error": null}"#;

    fn run(self, context: &Context) -> Result<Answer> {
        let bad_file = |why: String| {
            Failure::bad_input(format!(
                "{}: {why}; name a file in a capture's rank<R>.calls/",
                self.file.display()
            ))
        };
        let file = std::fs::read(&self.file).map_err(|error| bad_file(error.to_string()))?;
        let signature = Call::decode(&file).map_err(bad_file)?.signature;
        let setup =
            Setup { device: "cpu".to_owned(), imports: self.imports, max_output_bytes: u64::MAX };
        let checker = context.engine()?.start(&setup).map_err(Failure::bad_input)?;
        let saved: Report = serde_json::from_slice(&checker.check(&file))?;
        let replayed: Report = serde_json::from_slice(&checker.replay(&file))?;

        let mut page = Page::of_line(format!("{} on {}", signature.op, signature.device));
        page.line(format!("in the job: {}", in_words(&saved)));
        page.line(format!("now:        {}", in_words(&replayed)));
        let failure = match &replayed {
            Report::Skipped(why) => {
                Some(Failure::bad_input(format!("it cannot be replayed: {why}")))
            }
            _ => replayed.mismatch().map(|_| Failure::bad_answer("the call is wrong")),
        };
        let answer = Answer::new(page).with("op", signature.op)?.with("saved", saved.mismatch())?;
        Ok(answer.with("replayed", replayed.mismatch())?.failing(failure))
    }
}

fn in_words(report: &Report) -> String {
    match (report, report.mismatch()) {
        (Report::Skipped(why), _) => format!("not checked: {why}"),
        (_, Some(it)) => {
            format!("output {}: {}", it.output, it.error.as_deref().unwrap_or_default())
        }
        (_, None) => "right".to_owned(),
    }
}
