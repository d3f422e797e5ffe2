//! The list of captures and hits, and one capture.

use dyn_prof_client::capture::Stored;
use dyn_prof_client::overview::RecentCapture;
use dyn_prof_client::words;
use dyn_prof_protocol::watchpoint::Hit;

use super::memory;
use crate::page::route::Route;
use crate::view::markup::{each, escape, notice};

const NONE: &str = "There is no capture yet. While the job runs, take one with the buttons above, or \
    with `dyn-prof profile` or `dyn-prof memory`.";

pub fn captures(captures: &[Stored], hits: &[Hit]) -> String {
    let rows = each(captures, |it| {
        let link = format!(r##"<a href="#{}">{}</a>"##, Route::Capture(it.id.clone()), it.id);
        let trigger = it.receipts[0].trigger.as_ref().map_or("a request", |_| "a trigger");
        row([link, task(it), steps(it), escape(&outcomes(it)), trigger.to_owned()])
    });
    let hit_rows = each(hits, |it| {
        let numbers = [it.step.to_string(), it.rank.to_string()];
        row([&it.name, &numbers[0], &numbers[1], &it.condition, &it.detail].map(|it| escape(it)))
    });
    let captures = table("Captures", ["Capture", "Task", "Steps", "Outcome", "Started by"], &rows);
    let hits =
        table("Hits of watchpoints", ["Tensor", "Step", "Rank", "Condition", "Found"], &hit_rows);
    captures.unwrap_or_else(|| notice(NONE)) + &hits.unwrap_or_default()
}

/// `summary` is the markup of that of its traces.
pub fn capture(capture: &Stored, summary: &str) -> String {
    let receipts = &capture.receipts;
    let remarks = receipts
        .iter()
        .flat_map(|it| it.reason.iter().chain(&it.warnings).map(|text| (it.rank, text.as_str())));
    let links = each(capture.traces().into_iter().enumerate(), |(index, (rank, file))| {
        let name = escape(&file.file_name().unwrap_or_default().to_string_lossy());
        format!(r#"<a data-part="trace/{}/{index}" download="{name}">Rank {rank}</a>"#, capture.id)
    });
    let downloads = (!links.is_empty()).then(|| {
        format!(r#"<nav class="choices served" aria-label="Traces"><span>Download a trace for Perfetto:</span>{links}</nav>"#)
    });
    let shown = summary.to_owned() + &memory::memory(receipts);
    let files = receipts.iter().flat_map(|it| &it.files).take(20);
    let files = || each(files, |it| format!("<li>{}</li>", escape(&it.to_string_lossy())));
    format!(
        r#"<h2 class="apart">Capture {} <small>{}, {}; {}</small></h2>{}{}{}"#,
        capture.id,
        task(capture),
        capture.steps().map_or("no steps".into(), |(first, last)| words::steps(first, last)),
        escape(&outcomes(capture)),
        downloads.unwrap_or_default(),
        each(words::by_ranks(remarks), |it| format!(r#"<p class="warning">{}</p>"#, escape(&it))),
        if shown.is_empty() {
            format!(r#"<section><h2>Files</h2><ul class="files">{}</ul></section>"#, files())
        } else {
            shown
        },
    )
}

fn task(capture: &Stored) -> String {
    format!("{:?}", capture.receipts[0].task).to_lowercase()
}

fn steps(capture: &Stored) -> String {
    capture.steps().map_or("-".into(), |(first, last)| words::span(first, last))
}

/// "done on ranks 0-6, failed on rank 7".
fn outcomes(capture: &Stored) -> String {
    let all = RecentCapture::new(capture.id.clone(), &capture.receipts).outcomes.into_iter();
    Vec::from_iter(all.map(|(it, ranks)| format!("{it} on {}", words::some_ranks(ranks))))
        .join(", ")
}

fn row(cells: [String; 5]) -> String {
    format!("<tr>{}</tr>", each(cells, |it| format!("<td>{it}</td>")))
}

fn table(title: &str, headings: [&str; 5], rows: &str) -> Option<String> {
    let headings = each(headings, |it| format!("<th><button>{it}</button></th>"));
    (!rows.is_empty()).then(|| {
        format!(r#"<section><h2>{title}</h2><div class="scroll tall"><table class="words"><thead><tr>{headings}</tr></thead><tbody>{rows}</tbody></table></div></section>"#)
    })
}
