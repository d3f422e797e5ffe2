//! What surrounds an attempt's plots: the choice of steps, the marks, and its findings.

use dyn_prof_analysis::explain::Explanation;
use dyn_prof_client::capture::Stored;
use dyn_prof_client::words;
use dyn_prof_protocol::watchpoint::Hit;

use super::findings::{self, choice_of};
use crate::page::route::Route;
use crate::view::markup::{each, escape, notice};

const MAX_MARKS: usize = 50;

const CONTROLS: &str = r#"<form id="zoom"><label>Steps <input name="first" type="number" min="0" required></label>
<label>to <input name="last" type="number" min="0" required></label><button>Zoom</button>
<button type="button" name="out">Zoom out</button><button type="button" name="all">Whole run</button></form>"#;

/// Attempt 0 is the latest.
pub fn timeline(run: &Explanation, attempt: usize, captures: &[Stored], hits: &[Hit]) -> String {
    let chosen = run.attempts.iter().rfind(|it| attempt == 0 || it.attempt == attempt);
    let Some((it, (first, last))) =
        chosen.and_then(|it| Some((it, it.first_step.zip(it.last_step)?)))
    else {
        return attempts(run, attempt)
            + &notice(
                "No step has ended, so there is nothing to plot. The stacks say where the ranks were.",
            );
    };
    let is_its = |pid: u32, host: &str| it.ends.iter().any(|it| it.pid == pid && it.host == host);
    let own = Vec::from_iter(run.findings.iter().filter(|found| found.attempt() == it.attempt));

    let mut marks = each(own.iter().take(MAX_MARKS), |found| {
        each(choice_of(found), |it| mark("found", *it.steps.start(), &it.link(), found.title()))
    });
    let captures =
        captures.iter().filter(|it| it.receipts.iter().any(|it| is_its(it.pid, &it.host)));
    marks += &each(captures.take(MAX_MARKS), |capture| {
        let link = format!("#{}", Route::Capture(capture.id.clone()));
        each(capture.steps(), |(first, _)| mark("captured", first, &link, "Capture"))
    });
    marks += &each(hits.iter().filter(|it| is_its(it.pid, &it.host)).take(MAX_MARKS), |hit| {
        mark("hit", hit.step, "#captures", &format!("Hit on {}", hit.name))
    });
    marks += &each(it.is_restart.then_some(first), |step| {
        mark("restart", step, &format!("#{}", Route::Timeline(it.attempt - 1)), "Restart")
    });
    format!(
        r#"{}<section id="timeline" data-attempt="{}" data-first="{first}" data-last="{last}">{CONTROLS}
<div id="marks">{marks}</div><div id="plots"></div>
<ul class="legend"><li class="found">finding</li><li class="captured">capture</li><li class="hit">hit</li><li class="restart">restart</li>
<li class="hint">Drag over a plot to zoom, and to see where the code was.</li></ul></section>
<div id="flame"></div>{}"#,
        attempts(run, it.attempt),
        it.attempt,
        findings::list(&own),
    )
}

/// Each has its own steps, so a plot shows one.
fn attempts(run: &Explanation, current: usize) -> String {
    let links = each(run.attempts.iter().filter(|_| run.attempts.len() > 1), |it| {
        let (route, is_current) = (Route::Timeline(it.attempt), it.attempt == current);
        format!(r##"<a href="#{route}" aria-current="{is_current}">Attempt {}</a>"##, it.attempt)
    });
    format!(r#"<nav class="choices" aria-label="Attempts">{links}</nav>"#)
}

fn mark(class: &str, step: u64, link: &str, title: &str) -> String {
    let title = escape(&format!("{title}, {}", words::steps(step, step)));
    format!(
        r#"<a class="{class}" data-step="{step}" href="{link}" title="{title}" aria-label="{title}"></a>"#
    )
}
