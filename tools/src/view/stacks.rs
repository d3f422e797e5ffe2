//! The ranks' stacks, as text.

use std::collections::BTreeSet;

use dyn_prof_client::outside::{OtherGroup, Role};
use dyn_prof_client::stacks::{Group, Odd, WorkerGroup};
use dyn_prof_client::{Missing, Replies, words};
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
    findings(page, odd, &replies.missing, &replies.warnings);
    threads(page, groups, |ranks| {
        let members = || replies.values().filter(|it| ranks.contains(&it.rank));
        let steps = || members().map(|it| it.step);
        let steps = words::steps(steps().min().unwrap_or(0), steps().max().unwrap_or(0));
        let longest = words::millis(members().map(|it| it.in_step_ms).fold(0.0, f64::max));
        format!("in {steps} for {longest}")
    });
}

/// Adds what stands out, and who is missing.
pub fn findings(page: &mut Page, odd: Option<&Odd>, missing: &[Missing], warnings: &[String]) {
    odd.into_iter().for_each(|it| page.line(it.to_string()));
    for line in words::by_ranks(missing.iter().map(|it| (it.rank, it.reason.as_str()))) {
        page.line(line);
    }
    page.warnings(warnings);
}

/// Adds each of `groups`. `about` says more of the ranks whose main threads are in one.
pub fn threads(page: &mut Page, groups: &[Group], about: impl Fn(&BTreeSet<u32>) -> String) {
    for group in groups {
        let what = match group.stack.main {
            true => format!("main thread, {}", about(&group.ranks)),
            false => counted(group.threads, "other thread"),
        };
        let heading = format!("{}: {what}", words::ranks(group.ranks.iter().copied()));
        stack(page, &heading, &group.stack.frames, group.stack.partial);
    }
}

pub fn workers(page: &mut Page, groups: &[WorkerGroup]) {
    for group in groups {
        let doing = match (group.frames.is_empty(), group.loading) {
            (true, _) => "not readable",
            (_, true) => "at work",
            (_, false) => "idle",
        };
        let heading = format!(
            "{}: {}, {doing}, {}",
            words::ranks(group.ranks.iter().copied()),
            counted(group.pids.len(), "loader worker"),
            pids(group.pids.iter().copied())
        );
        stack(page, &heading, group.frames, false);
    }
}

pub fn others(page: &mut Page, groups: &[OtherGroup]) {
    for group in groups {
        let role = match group.role {
            Role::Launcher => "launcher",
            Role::Worker => "loader worker",
            Role::Rank | Role::Helper => "other process",
        };
        let what = match group.stack.main {
            true => "main thread".to_owned(),
            false => counted(group.threads, "other thread"),
        };
        let heading = format!("{role}: {what}, {}", pids(group.pids.iter().copied()));
        stack(page, &heading, &group.stack.frames, group.stack.partial);
    }
}

/// The first few of `all`.
pub fn pids(all: impl Iterator<Item = u32>) -> String {
    const SHOWN: usize = 4;
    match &Vec::from_iter(all.map(|it| it.to_string()))[..] {
        [only] => format!("pid {only}"),
        all if all.len() <= SHOWN => format!("pids {}", all.join(", ")),
        all => format!("pids {} and {} more", all[..SHOWN].join(", "), all.len() - SHOWN),
    }
}

fn stack(page: &mut Page, heading: &str, frames: &[Frame], is_partial: bool) {
    page.paragraph();
    page.line(heading);
    for same in frames.chunk_by(|a, b| a == b) {
        let repeats = (same.len() > 1).then(|| format!(", {} times", same.len()));
        page.line(format!("    {}{}", frame(&same[0]), repeats.unwrap_or_default()));
    }
    if is_partial {
        page.line("    (the rest is too deep, or changed too fast to be read)");
    }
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
