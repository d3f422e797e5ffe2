//! A summary for people: the same `tables` as text for a terminal, or as a page with `charts`.

mod charts;
mod html;
mod tables;
mod text;

use dyn_prof_analysis::summary::{Changes, Rank, Summary};
use dyn_prof_protocol::text::counted;

use dyn_prof_client::words;

pub use html::html;
pub use text::{brief, text};

/// All that there is to show.
#[derive(Debug, Clone, Copy)]
pub struct Report<'a> {
    pub summary: &'a Summary,
    pub changes: Option<&'a Changes>,
}

/// What each trace lacks, after its path.
pub fn trace_warnings(summary: &Summary) -> impl Iterator<Item = String> {
    let ranks = summary.ranks.iter();
    ranks.flat_map(|rank| rank.warnings.iter().map(|it| format!("{}: {it}", rank.file)))
}

fn warnings(summary: &Summary) -> Vec<String> {
    trace_warnings(summary).chain(summary.warnings.iter().cloned()).collect()
}

/// "2 traces, steps 5-9".
fn scope(summary: &Summary) -> String {
    let steps = summary.ranks.iter().flat_map(|rank| &rank.steps).map(|it| it.step);
    let ends = steps.clone().min().zip(steps.max());
    let steps = ends.map_or("no steps".into(), |(first, last)| words::steps(first, last));
    format!("{}, {steps}", counted(summary.ranks.len(), "trace"))
}

/// What stands in the place of findings. Without steps nothing was judged, which is not clean.
fn no_findings(summary: &Summary) -> &'static str {
    if summary.ranks.iter().all(|rank| rank.steps.is_empty()) {
        "Nothing was judged, as that takes ProfilerStep#N ranges."
    } else {
        "No findings."
    }
}

/// Its number, or failing that the name of its file.
fn rank_label(rank: &Rank) -> String {
    let file = || rank.file.rsplit('/').next().unwrap_or_default().to_owned();
    rank.rank.map_or_else(file, |number| number.to_string())
}
