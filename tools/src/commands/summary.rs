//! `dyn-prof summary`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_analysis::summary::{Changes, Verdict};
use dyn_prof_client::{Failure, Result, baseline, traces};

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::flags::values;
use crate::output::Output;
use crate::page;
use crate::view::summary::{self as view, Report};
use crate::view::{Page, memory};

const EXAMPLES: &str = "\
Examples:
  dyn-prof summary run/prof/captures/ID               All ranks of a profile, or of a capture of memory
  dyn-prof summary rank0.pt.trace.json.gz --top 30    One rank, in more detail
  dyn-prof summary after/ --baseline before/          What changed
  dyn-prof summary after/ --baseline before/ --fail-above 5%
  dyn-prof summary new/prof --baseline old/prof       Two runs, by their histories
  dyn-prof summary run/prof/captures/ID --html summary.html";

/// How much slower a step must be for a finding, unless --fail-above says.
const DEFAULT_LIMIT: f64 = 0.05;

/// Say which rank, layer and line the time of a capture went to, and whether it got slower
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Summary {
    /// Traces (plain, gzip or zstd), or directories of them; with --baseline, also a job's directory
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Show what changed since this trace or directory; may be repeated
    #[arg(long, value_name = "OTHER", value_hint = ValueHint::AnyPath)]
    baseline: Vec<PathBuf>,
    /// Exit with 1 if the step is slower by more than this, such as 5%, and than the noise
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage, requires = "baseline")]
    fail_above: Option<f64>,
    /// Rows in each table of names, in the text
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Also write a page that works offline
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "html")]
    force: bool,
}

impl Runnable for Summary {
    const EMPTY_JSON: &str = r#"{
        "format": null, "ranks": [], "straggler": null, "findings": [], "finding_details": [],
        "changes": null, "warnings": [], "error": null
    }"#;

    fn run(self, _: &Context) -> Result<Answer> {
        let output = self.html.as_deref().map(|path| Output::new(path, self.force)).transpose()?;
        if let ([path], []) = (&self.paths[..], &self.baseline[..])
            && let Some(receipts) = traces::memory_receipts(path)
        {
            let mut page = Page::default();
            memory::describe(&mut page, &receipts);
            self.save(output, &mut page, || page::of_memory(&receipts))?;
            return Answer::new(page).with("receipts", receipts);
        }
        let (summary, changes) = if self.baseline.is_empty() {
            (traces::summarise(&self.paths)?, None)
        } else {
            let limit = self.fail_above.unwrap_or(DEFAULT_LIMIT);
            let (summary, changes) = baseline::compare(&self.paths, &self.baseline, limit)?;
            (summary, Some(changes))
        };
        let failure = changes.as_ref().zip(self.fail_above).and_then(gate);

        let report = Report { summary: &summary, changes: changes.as_ref() };
        let mut page = view::text(report, self.top);
        self.save(output, &mut page, || page::of_summary(report))?;
        Ok(Answer::new(page).with_fields(summary)?.with("changes", changes)?.failing(failure))
    }
}

impl Summary {
    /// Writes what `html` makes, if --html asks for it.
    fn save(
        &self,
        output: Option<Output>,
        page: &mut Page,
        html: impl FnOnce() -> Result<String>,
    ) -> Result<()> {
        if let Some((output, path)) = output.zip(self.html.as_deref()) {
            output.write_text(&html()?)?;
            page.paragraph();
            page.line(format!("wrote {}", path.display()));
        }
        Ok(())
    }
}

/// A gate that cannot tell must not pass.
fn gate((changes, limit): (&Changes, f64)) -> Option<Failure> {
    let undecided = |why| Failure::bad_input(format!("--fail-above cannot tell, as {why}"));
    Some(match changes.verdict {
        Verdict::NotSlower | Verdict::WithinNoise => return None,
        Verdict::Slower => Failure::bad_answer(format!(
            "the step is slower than the baseline's by more than {:.1}%, and than the noise",
            limit * 100.0
        )),
        Verdict::TooFewSteps => undecided("there are too few steps; record more in each run"),
        Verdict::Unlike => undecided("the runs are not alike; record both in the same way"),
    })
}
