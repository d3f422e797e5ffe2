//! What `explain` prints.

use dyn_prof_analysis::explain::{Explanation, Goodput, How, Part};
use dyn_prof_analysis::finding::Finding;
use dyn_prof_analysis::words::number;
use dyn_prof_client::recorded::Fate;
use dyn_prof_client::words;
use dyn_prof_protocol::text::counted;

use super::{MAX_LINES, steps, unseen};
use crate::view::Page;

/// With the `top` costliest findings.
pub fn explanation(explanation: &Explanation, top: usize) -> Page {
    let Explanation { ranks, wall_ms, attempts, goodput, findings, .. } = explanation;
    let first = attempts.iter().filter_map(|it| it.first_step).min();
    let last = attempts.iter().filter_map(|it| it.last_step).max();
    let (ranks, time) = (counted(*ranks, "rank"), words::millis(*wall_ms));
    let mut page = Page::of_line(match first.zip(last) {
        None => format!("{ranks}, no whole step in {time}"),
        ends => format!("{ranks}, {} in {time}; {}", steps(ends), shares(goodput)),
    });
    restarts(&mut page, explanation);
    for (index, it) in findings.iter().enumerate().take(top) {
        finding(&mut page, &format!("{}. ", index + 1), it);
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

/// Adds its text after `label`, and its advice under that.
pub fn finding(page: &mut Page, label: &str, finding: &Finding) {
    page.line(format!("{label}{}", finding.text));
    if let Some(advice) = &finding.advice {
        page.line(format!("{}{advice}", " ".repeat(label.len())));
    }
}

/// "81% of it trained (checkpoints 7%, data 6%)".
fn shares(goodput: &Goodput) -> String {
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let mut rest = Vec::from_iter(goodput.shares().filter(|it| it.0 != Part::Training));
    rest.retain(|it| it.1 > 0.005);
    rest.sort_by(|a, b| b.1.total_cmp(&a.1));
    let rest =
        Vec::from_iter(rest.iter().map(|it| format!("{} {}", part_name(it.0), percent(it.1))));
    let rest = if rest.is_empty() { String::new() } else { format!(" ({})", rest.join(", ")) };
    let trained = goodput.shares().find(|it| it.0 == Part::Training).map_or(0.0, |it| it.1);
    format!("{} of it trained{rest}", percent(trained))
}

pub fn part_name(part: Part) -> &'static str {
    match part {
        Part::StartUp => "start-up",
        Part::Gc => "garbage collection",
        Part::AfterLastStep => "after the last step",
        _ => part.name(),
    }
}

/// A line for each of the latest attempts, unless the job had only one.
fn restarts(page: &mut Page, explanation: &Explanation) {
    let attempts = &explanation.attempts;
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
        let end = end(&Fate::of(it, explanation));
        page.line(format!("Attempt {}{how}: {ranks}, {steps}; {end}", it.attempt));
    }
}

/// "it hung in step 7, and every rank was ended by SIGTERM".
fn end(fate: &Fate) -> String {
    let is_whole = fate.ends.iter().all(|it| it.how == How::Running);
    match fate.hang().and_then(|it| it.first_step).map(number) {
        Some(step) if is_whole => format!("it hangs in step {step}"),
        Some(step) => format!("it hung in step {step}, and {}", fate.how()),
        None if is_whole => "it is running".to_owned(),
        None => fate.how(),
    }
}
