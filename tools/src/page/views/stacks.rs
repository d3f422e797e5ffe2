//! Ranks grouped by their stacks, with those at fault first.

use std::collections::BTreeSet;

use dyn_prof_analysis::finding::Frame;
use dyn_prof_analysis::ownership::is_jobs_own;
use dyn_prof_client::recorded::Reading;
use dyn_prof_client::{Replies, stacks, words};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::stacks::RankStacks;
use dyn_prof_protocol::text::counted;

use super::findings::is_grave;
use crate::page::route::Route;
use crate::view::markup::{each, escape, notice, prose};

const NO_HANG: &str = "The job has neither hung nor died. To see where a live one is now, use the \
    button above, or `dyn-prof stacks`.";
const MAX_GROUPS: usize = 50;
const MAX_SAVED: usize = 8;

/// From the history, of `attempt` or, for 0, of the latest that hung or died.
pub fn last_stacks(reading: &Reading, attempt: usize, saved: &[Id]) -> String {
    let grave = || reading.explanation.findings.iter().filter(|it| is_grave(it));
    let Some(attempt) =
        grave().map(|it| it.attempt()).filter(|&it| attempt == 0 || it == attempt).max()
    else {
        return choices(saved, None) + &notice(NO_HANG);
    };
    let found = || grave().filter(|it| it.attempt() == attempt);
    let blamed = BTreeSet::from_iter(found().flat_map(|it| &it.ranks));
    let is_blamed = |ranks: &[u32]| ranks.iter().any(|it| blamed.contains(it));
    let mut groups = Vec::from_iter(reading.timelines.last_stacks(attempt));
    groups.sort_by_key(|(_, ranks)| (!is_blamed(ranks), ranks.len(), ranks[0]));
    choices(saved, None)
        + &format!(
            r#"<h2 class="apart">Where the ranks were last <small>attempt {attempt}</small></h2>"#
        )
        + &each(found(), |it| {
            format!(r#"<p class="finding"><b>{}:</b> {}</p>"#, it.title(), prose(&it.body()))
        })
        + &each(groups.iter().take(MAX_GROUPS), |(frames, ranks)| {
            let is_at_fault = ranks.iter().all(|it| blamed.contains(it));
            group(ranks.iter().copied(), is_at_fault.then_some("at fault"), "", frames)
        })
}

pub fn saved_stacks(replies: &Replies<RankStacks>, saved: &[Id]) -> String {
    let (groups, odd) = stacks::group(replies.values(), &BTreeSet::new());
    let missing = words::by_ranks(replies.missing.iter().map(|it| (it.rank, it.reason.as_str())));
    let threads = each(groups.iter().take(MAX_GROUPS), |it| {
        let is_odd =
            it.stack.main && odd.as_ref().is_some_and(|odd| it.ranks.is_subset(&odd.ranks));
        let what =
            if it.stack.main { "main thread".into() } else { counted(it.threads, "other thread") };
        group(it.ranks.iter().copied(), is_odd.then_some("odd one out"), &what, &it.stack.frames)
    });
    let workers = each(stacks::group_workers(replies.values()).iter().take(MAX_GROUPS), |it| {
        group(it.ranks.iter().copied(), None, &counted(it.pids.len(), "loader worker"), it.frames)
    });
    choices(saved, Some(&replies.id))
        + &each(&odd, |it| format!(r#"<p class="finding">{}</p>"#, escape(&it.to_string())))
        + &each(missing.iter().chain(&replies.warnings), |it| {
            format!(r#"<p class="warning">{}</p>"#, escape(it))
        })
        + &threads
        + &workers
}

fn choices(saved: &[Id], current: Option<&Id>) -> String {
    let links = each(saved.iter().take(MAX_SAVED), |id| {
        let route = Route::Stacks(id.clone());
        format!(r##"<a href="#{route}" aria-current="{}">{id}</a>"##, current == Some(id))
    });
    let label = if saved.is_empty() { "" } else { "<span>Saved stacks:</span>" };
    format!(r#"<nav class="choices" aria-label="Saved stacks">{label}{links}</nav>"#)
}

fn group(
    ranks: impl Iterator<Item = u32>,
    fault: Option<&str>,
    what: &str,
    frames: &[Frame],
) -> String {
    let calls = each(frames, |Frame { function, file, line }| {
        let class = if is_jobs_own(file) { "own" } else { "" };
        let line = each(line, |it| format!(":{it}"));
        format!(
            r#"<li class="{class}">{} <span>{}{line}</span></li>"#,
            escape(function),
            escape(file)
        )
    });
    let calls = if frames.is_empty() { "<li>No stack was recorded.</li>".into() } else { calls };
    format!(
        r#"<section class="stack"><h2>{}{} <small>{what}</small></h2><ol aria-label="Innermost call first">{calls}</ol></section>"#,
        words::some_ranks(ranks),
        each(fault, |it| format!(" <mark>{it}</mark>")),
    )
}
