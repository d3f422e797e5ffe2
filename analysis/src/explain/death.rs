//! A process that ended badly or too soon, told from the errors that it set off in the others.

use std::collections::BTreeSet;

use super::end::{End, How};
use super::timeline::Timeline;
use super::{Run, out_of_memory, wording};
use crate::activity::{Activity, Role, Setting, StackFacts};
use crate::finding::{Cause, Evidence, Finding, Kind};
use crate::history::{Ending, State};
use crate::ownership::own_frames;
use crate::words::{self, clock};

const SIGABRT: i32 = 6;
/// HUP, INT, QUIT, USR1, USR2, TERM and XCPU.
const SENT: [i32; 7] = [1, 2, 3, 10, 12, 15, 24];
/// What torch's backends say when another rank is gone or late.
const LOST_PEER: [&str; 10] = [
    "connection closed",
    "connection reset",
    "connection was likely closed",
    "broken pipe",
    "timed out",
    "timeout",
    "remote process exited",
    "communicator was aborted",
    "failed to recv",
    "failed to pass monitoredbarrier",
];
const BACKENDS: [&str; 3] = ["gloo", "nccl", "monitoredbarrier"];
const NO_MEMORY: [&str; 2] = ["out of memory", "can't allocate memory"];
/// How torch begins the error of a kernel, which it learns of only in a later call.
const FROM_DEVICE: &str = "cuda error";
/// A rank may close its process group, and so fail the others, this long before it has exited.
const EXIT_MS: f64 = 5_000.0;
const MAX_CAUSES: usize = 3;

/// The phrases in an exception's message that the rules go by.
pub(super) fn telling_phrases(message: &str) -> Vec<&'static str> {
    let message = message.to_lowercase();
    let known = BACKENDS.into_iter().chain(LOST_PEER).chain(NO_MEMORY).chain([FROM_DEVICE]);
    known.filter(|it| message.contains(it)).collect()
}

impl Timeline {
    /// Whether it ended as a rank does whose peer is gone or late.
    pub(super) fn failed_by_another(&self) -> bool {
        let setting = Setting { has_device: false, has_peers: true };
        let waits = |frames| StackFacts::of(frames).activity(State::Lock, setting);
        self.setting.has_peers
            && match &self.identity.ending {
                Some(Ending::Exception { kind, message, frames }) => {
                    let message = message.to_lowercase();
                    let is_backends =
                        kind.contains("Dist") || BACKENDS.iter().any(|it| message.contains(it));
                    (is_backends || waits(frames) == Activity::Collective)
                        && LOST_PEER.iter().any(|it| message.contains(it))
                }
                // NCCL's watchdog aborts, and so does a thread of gloo's that meets an error.
                Some(Ending::Signal { number: SIGABRT }) => {
                    self.last_activity().is_some_and(|it| it.role() != Role::Own)
                }
                _ => false,
            }
    }

    pub(super) fn cause_of_death(&self) -> Cause {
        let is_of_memory = |kind: &str, message: &str| {
            kind.ends_with("MemoryError") || NO_MEMORY.iter().any(|it| message.contains(it))
        };
        match (&self.identity.ending, self.end().how) {
            (_, How::OomKiller) => Cause::Memory,
            _ if self.failed_by_another() => Cause::Communication,
            (Some(Ending::Exception { kind, message, .. }), _) if is_of_memory(kind, message) => {
                Cause::Memory
            }
            (_, How::Exception | How::Exit | How::Normally) if !self.was_told_to_end() => {
                Cause::Code
            }
            _ => Cause::Unknown,
        }
    }

    /// As a launcher does to the ranks that are left, or a person or a scheduler to all.
    fn was_told_to_end(&self) -> bool {
        match &self.identity.ending {
            Some(Ending::Signal { number }) => SENT.contains(number),
            Some(Ending::Exit { status }) => SENT.contains(&status.wrapping_sub(128)),
            Some(Ending::Exception { kind, .. }) => kind == "KeyboardInterrupt",
            _ => false,
        }
    }
}

type Ended<'a> = (&'a Timeline, End);

pub fn rule(run: &Run) -> Vec<Finding> {
    let mut ends = Vec::from_iter(run.attempt.timelines.iter().map(|&it| (it, it.end())));
    ends.sort_by(|a, b| a.1.unix_ms.total_cmp(&b.1.unix_ms));
    let failed =
        Vec::from_iter(ends.iter().filter(|it| !matches!(it.1.how, How::Running | How::Normally)));
    if !run.has_end() {
        return Vec::new();
    }
    let mut causes = first_causes(run, &ends);
    if causes.is_empty() && run.hang.is_none() && !failed.is_empty() {
        let is_alone = run.attempt.world_size() == 1;
        return vec![finding(run, &failed, is_alone, 0)];
    }
    let mut findings = Vec::new();
    let followers =
        failed.iter().filter(|it| causes.iter().all(|cause| cause.1.rank != it.1.rank)).count();
    while let Some(first) = causes.first().copied().filter(|_| findings.len() < MAX_CAUSES) {
        let is_alike = |it: &mut &Ended| {
            (it.1.how, it.1.frames.first().filter(|_| it.1.how == How::Exception))
                == (first.1.how, first.1.frames.first().filter(|_| first.1.how == How::Exception))
        };
        let alike = Vec::from_iter(causes.extract_if(.., is_alike));
        findings.push(finding(run, &alike, true, if findings.is_empty() { followers } else { 0 }));
    }
    findings
}

/// Those of `ends`, which are in order of time, that no other rank's end or hang accounts for.
fn first_causes<'a>(run: &Run, ends: &'a [Ended<'a>]) -> Vec<&'a Ended<'a>> {
    let those = |test: &dyn Fn(&Ended) -> bool| {
        Some(Vec::from_iter(ends.iter().filter(|it| test(it)))).filter(|it| !it.is_empty())
    };
    let is_own = |(timeline, end): &Ended| {
        matches!(end.how, How::Exception | How::Signal | How::OomKiller)
            && !timeline.failed_by_another()
            && !timeline.was_told_to_end()
    };
    let first_error_ms = ends.iter().find(|it| it.0.failed_by_another()).map(|it| it.1.unix_ms);
    // One that was there throughout a hang has been killed for it.
    let is_gone_in_hang = |it: &Ended| {
        run.hang.as_ref().map(|hang| {
            hang.ranks.contains(&it.1.rank) && (it.0.snapshot().is_none() || it.1.how == How::Exit)
        })
    };
    let was_missed = |it: &Ended| is_gone_in_hang(it).unwrap_or(first_error_ms.is_some());
    let is_outlived = |it: &Ended| {
        let went_on = |other: &Ended| {
            other.1.how != How::Unknown
                && (other.1.how == How::Running || other.1.unix_ms > it.1.unix_ms)
        };
        is_gone_in_hang(it).unwrap_or_else(|| ends.iter().any(went_on))
    };
    let is_stopped = |it: &Ended| {
        ends.iter()
            .filter_map(|it| it.0.snapshot())
            .any(|seen| seen.stopped_ranks.contains(&it.1.rank))
    };
    let ended_by =
        |it: &Ended, slack_ms| first_error_ms.is_none_or(|ms| it.1.unix_ms <= ms + slack_ms);
    let first_exit = ends
        .iter()
        .find(|it| {
            it.1.how == How::Exit && !it.0.was_told_to_end() && is_gone_in_hang(it) != Some(false)
        })
        .map(|it| &it.1.text);
    // A rank that catches the error of a lost peer exits with 1, as a rule.
    let has_chosen = |it: &Ended| it.0.identity.ending != Some(Ending::Exit { status: 1 });
    those(&is_own)
        .or_else(|| {
            those(&|it| {
                Some(&it.1.text) == first_exit
                    && has_chosen(it)
                    && first_error_ms.is_some()
                    && ended_by(it, 0.0)
            })
        })
        .or_else(|| those(&|it| it.1.how == How::Unknown && is_outlived(it) && !is_stopped(it)))
        .or_else(|| those(&|it| Some(&it.1.text) == first_exit && ended_by(it, EXIT_MS)))
        .or_else(|| those(&|it| it.0.was_told_to_end() && was_missed(it) && ended_by(it, 0.0)))
        .or_else(|| {
            those(&|it| it.1.how == How::Normally && was_missed(it) && ended_by(it, EXIT_MS))
        })
        .unwrap_or_default()
}

/// `ended` have ended alike, and `followers` more ranks because of them.
fn finding(run: &Run, ended: &[&Ended], is_at_fault: bool, followers: usize) -> Finding {
    let (timeline, end) = ended[0];
    let ranks =
        BTreeSet::from_iter(ended.iter().filter(|it| it.1.how == end.how).map(|it| it.1.rank));
    let is_whole_job = ranks.len() == run.attempt.world_size() && ranks.len() > 1;
    let who =
        if is_whole_job { "Every rank".to_owned() } else { wording::who(&ranks, Some(&end.host)) };
    // A rank that is killed leaves its last seconds unwritten, but those that missed it do not.
    let missed_in =
        run.attempt.timelines.iter().filter(|it| it.failed_by_another() || it.snapshot().is_some());
    let missed_in = missed_in.map(|it| it.last_step.step).min();
    let is_stale = matches!(end.how, How::Unknown | How::OomKiller) && is_at_fault;
    let later = missed_in.filter(|&step| is_stale && step > end.step);
    let frames = if later.is_some() { Vec::new() } else { own_frames(&end.frames) };
    let last_step = later.unwrap_or(end.step);
    let cause = timeline.cause_of_death();
    let is_from_device = cause == Cause::Code && end.text.to_lowercase().contains(FROM_DEVICE);
    let place = frames.first().map(|it| it.brief()).and_then(|at| match end.how {
        How::Normally | How::Exit => None,
        _ if is_from_device => {
            Some(format!(" CUDA reported it in {at}, but it may come from any earlier kernel."))
        }
        How::Exception | How::Signal => Some(format!(" It was in {at}.")),
        _ => Some(format!(" It was last seen in {at}.")),
    });
    let (step, at) = (words::number(last_step), clock(end.unix_ms));
    let mut text = match end.how {
        How::Normally => {
            format!("In step {step} at {at}, {} ended before the job did.", lowercase(&who))
        }
        How::Unknown | How::OomKiller if later.is_none() => {
            format!("In step {step} or soon after, at {at}, {} {}.", lowercase(&who), end.text)
        }
        _ => format!(
            "In step {step} at {at}, {} {}.",
            lowercase(&who),
            end.text.trim_end_matches('.')
        ),
    };
    text.extend(place);
    if followers > 0 {
        text += &format!(" {followers} more ended because of that.");
    }
    let advice = match (end.how, cause) {
        _ if is_from_device => Some(
            "Run it again with CUDA_LAUNCH_BLOCKING=1 to get the line that launched the kernel.",
        ),
        (_, Cause::Communication) => Some(
            "No rank that was seen failed by itself, so check the network and any rank that has no history.",
        ),
        (How::Unknown, _) => {
            Some("See the scheduler's log, and `dmesg` on that host for the OOM killer.")
        }
        (How::Normally, _) => {
            Some("Give every rank the same number of batches, or use DDP's `join()`.")
        }
        _ => None,
    };
    let mut finding = Finding {
        kind: Kind::Death,
        ranks: ranks.into_iter().filter(|_| is_at_fault).collect(),
        first_step: Some(last_step),
        last_step: Some(last_step),
        cause,
        lost_ms: run.hang.as_ref().map_or(run.attempt.unsaved_ms(), |it| it.lost_ms(run.attempt)),
        text,
        evidence: Evidence {
            frames,
            ..Evidence::from([("unix_ms", end.unix_ms), ("followers", followers as f64)])
        },
        advice: advice.map(str::to_owned),
    };
    out_of_memory::add_to_death(&mut finding, timeline, run.dir);
    finding
}

fn lowercase(who: &str) -> String {
    who.chars().take(1).flat_map(char::to_lowercase).chain(who.chars().skip(1)).collect()
}
