//! The ranks' stacks, as text.

use dyn_prof_client::stacks::{Group, Odd};
use dyn_prof_client::{Replies, words};
use dyn_prof_protocol::stacks::{Frame, RankStacks, is_frameworks, is_jobs_own};
use dyn_prof_protocol::text::counted;

use super::Page;

/// Adds what stands out and who is missing, then each of `groups`.
pub fn describe(
    page: &mut Page,
    replies: &Replies<RankStacks>,
    groups: &[Group],
    odd: Option<&Odd>,
) {
    let answers = counted(replies.answers.len(), "rank");
    page.line(format!("stacks {}: {answers}, innermost call first", replies.id));
    let whys = replies.values().filter_map(|it| Some((it.rank, it.why.as_deref()?)));
    for line in words::by_ranks(whys) {
        page.line(format!("saved by {line}"));
    }
    match odd {
        Some(Odd { ranks, why }) if ranks.is_empty() => page.line(why),
        Some(Odd { ranks, why }) => {
            page.line(format!("odd one out: {}; {why}", words::ranks(ranks.iter().copied())));
        }
        None => {}
    }
    for line in words::by_ranks(replies.missing.iter().map(|it| (it.rank, it.reason.as_str()))) {
        page.line(line);
    }
    page.warnings(&replies.warnings);

    for group in groups {
        page.paragraph();
        page.line(heading(group, replies));
        for same in group.stack.frames.chunk_by(|a, b| a == b) {
            let repeats = (same.len() > 1).then(|| format!(", {} times", same.len()));
            page.line(format!("    {}{}", frame(&same[0]), repeats.unwrap_or_default()));
        }
        if group.stack.partial {
            page.line("    (the rest is too deep, or changed too fast to be read)");
        }
    }
}

fn heading(group: &Group, all: &Replies<RankStacks>) -> String {
    let ranks = words::ranks(group.ranks.iter().copied());
    if !group.stack.main {
        return format!("{ranks}: {}", counted(group.threads, "other thread"));
    }
    let members = || all.values().filter(|it| group.ranks.contains(&it.rank));
    let steps = || members().map(|it| it.step);
    let steps = words::steps(steps().min().unwrap_or(0), steps().max().unwrap_or(0));
    let longest = words::millis(members().map(|it| it.in_step_ms).fold(0.0, f64::max));
    format!("{ranks}: main thread, in {steps} for {longest}")
}

fn frame(Frame { function, file, line }: &Frame) -> String {
    format!("{function} ({file}{})", line.map(|line| format!(":{line}")).unwrap_or_default())
}

/// Adds the innermost few of a call's frames, the job's own first. `--json` has them all.
pub fn jobs_own_frames(page: &mut Page, stack: &[String]) {
    const SHOWN: usize = 3;
    let mut frames = stack.iter().filter(|frame| !is_frameworks(frame));
    let own: Vec<_> = frames.clone().filter(|frame| is_jobs_own(frame)).take(SHOWN).collect();
    if own.is_empty() {
        return frames.take(SHOWN).for_each(|frame| page.line(format!("    {frame}")));
    }
    own.iter().for_each(|frame| page.line(format!("    {frame}")));
    if let Some(frame) = frames.next().filter(|frame| !is_jobs_own(frame)) {
        page.line(format!("    within a library: {frame}"));
    }
}
