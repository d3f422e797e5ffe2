//! A run's findings, each with the way to its evidence.

use dyn_prof_analysis::finding::{Finding, Kind};
use dyn_prof_client::words;

use crate::page::route::{Choice, Route};
use crate::view::markup::{each, escape, prose};

/// A flame graph keeps no more ranks apart.
const MAX_RANKS: usize = 8;
const MAX_FINDINGS: usize = 50;

/// The steps that show it best, if it has any.
pub fn choice_of(finding: &Finding) -> Option<Choice> {
    let first = finding.first_step?;
    // The steps between the repeats of a slow one are ordinary.
    let last = finding.last_step.filter(|_| finding.kind != Kind::SlowStep).unwrap_or(first);
    let ranks = finding.ranks.iter().copied().take(MAX_RANKS).collect();
    Some(Choice { attempt: finding.attempt(), steps: first..=last.max(first), ranks })
}

pub fn is_grave(finding: &Finding) -> bool {
    matches!(finding.kind, Kind::Hang | Kind::Death)
}

pub fn list(findings: &[&Finding]) -> String {
    let more = findings.len().saturating_sub(MAX_FINDINGS);
    let more = (more > 0).then(|| format!(r#"<p class="faint">And {more} that cost less.</p>"#));
    each(findings.iter().take(MAX_FINDINGS), |it| card(it)) + &more.unwrap_or_default()
}

fn card(finding: &Finding) -> String {
    let cost = (finding.lost_ms > 0.0).then(|| format!("{} lost", words::millis(finding.lost_ms)));
    let link = match choice_of(finding) {
        _ if is_grave(finding) => {
            format!(r##"<a href="#{}">See the stacks</a>"##, Route::LastStacks(finding.attempt()))
        }
        Some(choice) => format!(r#"<a href="{}">See it on the timeline</a>"#, choice.link()),
        None => String::new(),
    };
    format!(
        r#"<article class="finding"><h3>{} <small>{}</small></h3>{link}<p>{}</p>{}</article>"#,
        finding.title(),
        cost.unwrap_or_default(),
        escape(&finding.text),
        each(&finding.advice, |it| format!(r#"<p class="faint">{}</p>"#, prose(it))),
    )
}
