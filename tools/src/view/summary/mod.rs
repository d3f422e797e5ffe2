//! A summary for people: the same `tables` as text for a terminal, or as a page with `charts`.

mod charts;
mod code;
mod html;
mod memory;
mod tables;
mod text;

use dyn_prof_analysis::summary::{Changes, Rank, Summary, Verdict};
use dyn_prof_protocol::text::counted;

use dyn_prof_client::words;

pub use html::{html, table};
pub use tables::{Figure, Row, Table};
pub use text::{brief, text};

/// All that there is to show.
#[derive(Debug, Clone, Copy)]
pub struct Report<'a> {
    pub summary: &'a Summary,
    pub changes: Option<&'a Changes>,
}

fn warnings(summary: &Summary) -> Vec<String> {
    summary.trace_warnings().chain(summary.warnings.iter().cloned()).collect()
}

/// "2 traces, steps 5-9".
pub fn scope(summary: &Summary) -> String {
    if summary.ranks.is_empty() {
        return "two runs' histories".into();
    }
    let steps = summary.ranks.iter().flat_map(|rank| &rank.steps).map(|it| it.step);
    let ends = steps.clone().min().zip(steps.max());
    let steps = ends.map_or("no steps".into(), |(first, last)| words::steps(first, last));
    format!("{}, {steps}", counted(summary.ranks.len(), "trace"))
}

/// What is said beside the findings, or in their place. What was not judged is not called clean.
fn remarks(Report { summary, changes }: Report<'_>) -> Vec<String> {
    let verdict = changes.map(|it| it.verdict);
    let is_in_doubt = verdict.is_some_and(|it| it != Verdict::NotSlower);
    let judged = match summary.ranks.iter().all(|rank| rank.steps.is_empty()) {
        _ if summary.ranks.is_empty() || !summary.findings.is_empty() => None,
        true => Some("Nothing was judged, as that takes ProfilerStep#N ranges."),
        false => Some("No findings.").filter(|_| !is_in_doubt),
    };
    let compared = changes.filter(|it| it.verdict == Verdict::NotSlower);
    let compared = compared.map(|it| format!("Against the baseline: {}", it.text));
    judged.map(str::to_owned).into_iter().chain(compared).collect()
}

/// Its number, or failing that the name of its file.
fn rank_label(rank: &Rank) -> String {
    let file = || rank.file.rsplit('/').next().unwrap_or_default().to_owned();
    rank.rank.map_or_else(file, |number| number.to_string())
}
