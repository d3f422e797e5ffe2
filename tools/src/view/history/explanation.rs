//! What `explain` prints.

use dyn_prof_analysis::explain::{AttemptSummary, Explanation, Goodput, Part};
use dyn_prof_client::words;
use dyn_prof_protocol::text::counted;

use super::{MAX_LINES, steps, unseen};
use crate::view::Page;

/// With the `top` costliest findings.
pub fn explanation(explanation: &Explanation, top: usize) -> Page {
    let Explanation { ranks, wall_ms, attempts, goodput, findings, .. } = explanation;
    let first = attempts.iter().filter_map(|it| it.first_step).min();
    let last = attempts.iter().filter_map(|it| it.last_step).max();
    let mut page = Page::of_line(format!(
        "{}, {} in {}; {}",
        counted(*ranks, "rank"),
        steps(first.zip(last)),
        words::millis(*wall_ms),
        shares(goodput)
    ));
    restarts(&mut page, attempts);
    for (index, finding) in findings.iter().enumerate().take(top) {
        let number = format!("{}. ", index + 1);
        page.line(format!("{number}{}", finding.text));
        if let Some(advice) = &finding.advice {
            page.line(format!("{}{advice}", " ".repeat(number.len())));
        }
    }
    if findings.is_empty() {
        let is_whole = explanation.unseen.is_empty();
        page.line(if is_whole { "No findings." } else { "No findings in what was seen." });
    } else if findings.len() > top {
        let lost_ms = findings[top..].iter().map(|it| it.lost_ms).sum();
        let (count, lost) = (findings.len() - top, words::millis(lost_ms));
        page.line(format!("And {count} more, with {lost} lost. --top or --json shows them."));
    }
    unseen(&mut page, &explanation.unseen);
    page
}

/// "81% of it trained (checkpoints 7%, data 6%)".
fn shares(goodput: &Goodput) -> String {
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let mut rest = Vec::from_iter(goodput.shares().filter(|it| it.0 != Part::Training));
    rest.retain(|it| it.1 > 0.005);
    rest.sort_by(|a, b| b.1.total_cmp(&a.1));
    let rest = Vec::from_iter(rest.iter().map(|it| format!("{} {}", name(it.0), percent(it.1))));
    let rest = if rest.is_empty() { String::new() } else { format!(" ({})", rest.join(", ")) };
    let trained = goodput.shares().find(|it| it.0 == Part::Training).map_or(0.0, |it| it.1);
    format!("{} of it trained{rest}", percent(trained))
}

fn name(part: Part) -> &'static str {
    match part {
        Part::StartUp => "start-up",
        Part::Gc => "garbage collection",
        Part::AfterLastStep => "after the last step",
        _ => part.name(),
    }
}

/// A line for each of the latest attempts, unless the job had only one.
fn restarts(page: &mut Page, attempts: &[AttemptSummary]) {
    if attempts.iter().all(|it| it.attempt == 1) {
        return;
    }
    let skipped = attempts.len().saturating_sub(MAX_LINES);
    if skipped > 0 {
        page.line(format!("{} came first, which --json has.", counted(skipped, "other attempt")));
    }
    for (index, it) in attempts.iter().enumerate().skip(skipped) {
        let earlier = attempts[..index].last().filter(|earlier| earlier.attempt + 1 == it.attempt);
        let gap_ms = earlier.map(|earlier| it.started_unix_ms - earlier.ended_unix_ms);
        let how = match gap_ms.filter(|&ms| ms > 0.0) {
            _ if !it.is_restart => String::new(),
            Some(ms) => format!(", a restart {} later", words::millis(ms)),
            None => ", a restart".to_owned(),
        };
        let (ranks, steps) = (counted(it.ranks, "rank"), steps(it.first_step.zip(it.last_step)));
        page.line(format!("Attempt {}{how}: {ranks}, {steps}", it.attempt));
    }
}
