//! `dyn-prof summary`.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, ValueHint};
use dyn_prof_analysis::summary::Changes;
use dyn_prof_client::{Result, traces};

use super::{Context, Runnable};
use crate::answer::Answer;
use crate::output::Output;
use crate::view::summary::{self as view, Report};

const EXAMPLES: &str = "\
Examples:
  dyn-prof summary run/prof/captures/ID               All ranks of a capture
  dyn-prof summary rank0.pt.trace.json.gz --top 30    One rank, in more detail
  dyn-prof summary after/ --baseline before/          What changed
  dyn-prof summary run/prof/captures/ID --html summary.html";

/// Say where the time of a capture went, and which rank the others wait for
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Summary {
    /// Traces (plain, gzip or zstd), or directories of them
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// Show what changed since this trace or directory; may be repeated
    #[arg(long, value_name = "OTHER", value_hint = ValueHint::AnyPath)]
    baseline: Vec<PathBuf>,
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
        let mut summary = traces::summarise(&self.paths)?;
        let mut changes = None;
        if !self.baseline.is_empty() {
            let baseline = traces::summarise(&self.baseline)?;
            summary.warnings.extend(view::trace_warnings(&baseline));
            changes = Some(Changes::between(&baseline, &summary));
        }

        let report = Report { summary: &summary, changes: changes.as_ref() };
        let mut page = view::text(report, self.top);
        if let Some((output, path)) = output.zip(self.html.as_deref()) {
            let html = view::html(report);
            output
                .write(|file| file.write_all(html.as_bytes()).map_err(|it| output.failure(&it)))?;
            page.paragraph();
            page.line(format!("wrote {}", path.display()));
        }
        Answer::new(page).with_fields(summary)?.with("changes", changes)
    }
}
