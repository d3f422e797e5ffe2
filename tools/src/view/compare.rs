//! A comparison of dumps on the terminal.

use dyn_prof_analysis::compare::{Difference, Report};
use dyn_prof_protocol::text::counted;

use super::Column::{Left, Right};
use super::Page;

/// What was looked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Differences,
    NonFinite,
}

pub fn text(report: &Report, question: Question) -> Page {
    let subject = match question {
        Question::Differences => "difference",
        Question::NonFinite => "NaN or Inf",
    };
    let mut page = Page::default();
    if let Some(first) = &report.first_difference {
        page.line(format!("First {subject}: {}", place(first)));
        page.line(format!("  {}", first.reason));
        stack(&mut page, &first.stack);
        earliest(&mut page, report);
        page.paragraph();
        page.line(format!("Looked at {}.", extent(report)));
    } else if report.unseen > 0 {
        let (extent, unseen) = (extent(report), counted(report.unseen, "tensor"));
        page.line(format!("No {subject} in what was seen of {extent}. Not seen: {unseen}."));
    } else {
        page.line(format!("No {subject} in {}.", extent(report)));
    }
    page.warnings(&report.warnings);
    page
}

/// Why the answer is bad, if it is.
pub fn failure(report: &Report, question: Question) -> Option<String> {
    let first = place(report.first_difference.as_ref()?);
    Some(match question {
        Question::Differences => {
            format!("{}; start with {first}", counted(report.differences, "difference"))
        }
        Question::NonFinite => {
            format!("NaN or Inf in {}; start with {first}", entries(report.differences))
        }
    })
}

fn place(difference: &Difference) -> String {
    let step = difference.step.map(|step| format!("step {step}"));
    let rank = difference.rank.map(|rank| format!("rank {rank}"));
    let parts: Vec<_> = [difference.entry.clone(), step, rank].into_iter().flatten().collect();
    parts.join(", ")
}

fn stack(page: &mut Page, frames: &[String]) {
    if frames.is_empty() {
        return;
    }
    page.paragraph();
    page.line("Called from (innermost first):");
    for frame in frames {
        let (place, source) = frame.split_once('\n').unwrap_or((frame, ""));
        page.line(format!("  {}", place.trim_end_matches([',', ' '])));
        if !source.trim().is_empty() {
            page.line(format!("    {}", source.trim()));
        }
    }
}

fn earliest(page: &mut Page, report: &Report) {
    if report.differences < 2 || report.listed.is_empty() {
        return;
    }
    let cell = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let row = |it: &Difference| {
        let [step, rank] = [it.step, it.rank.map(u64::from)].map(|it| it.map(|it| it.to_string()));
        let what = it.value.as_ref().unwrap_or(&it.reason);
        [cell(step), cell(rank), cell(it.entry.clone()), what.clone()]
    };
    page.paragraph();
    page.line(format!("In order ({} of {})", report.listed.len(), report.differences));
    let rows: Vec<_> = report.listed.iter().map(row).collect();
    page.table([Right("step"), Right("rank"), Left("entry"), Left("what")], &rows);
}

fn extent(report: &Report) -> String {
    let by = report.mode.map(|mode| format!(", by {}", mode.name())).unwrap_or_default();
    format!("{} of {}{by}", entries(report.entries), counted(report.dumps, "dump"))
}

fn entries(count: usize) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}
