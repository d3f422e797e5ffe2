//! A job that stopped making progress, and the rank at fault.

use std::collections::BTreeSet;

use super::attempt::Attempt;
use super::end::How;
use super::timeline::Timeline;
use super::waits::{Blockage, Seen, blockage};
use super::{Run, wording};
use crate::activity::{Activity, Role};
use crate::finding::{Cause, Evidence, Finding, Frame, Kind};
use crate::history::{Ending, Excuse, Snapshot, State};
use crate::ownership::own_frames;
use crate::words::{self, clock, millis};

/// As for a rank that is overdue, less the seconds that SIGKILL may have lost.
const FACTOR: f64 = 10.0;
const FLOOR_MS: (f64, f64) = (10_000.0, 7_000.0);
/// Until this many steps have ended, a job that lives may be loading or compiling for this long.
const START_UP: (u64, f64) = (5, 600_000.0);

pub struct Hang<'a> {
    /// The rank that was seen to stand still for longest, and for how long.
    witness: &'a Timeline,
    ms: f64,
    /// Unless no rank waits for another.
    blockage: Option<Blockage>,
    /// Those at fault.
    pub ranks: BTreeSet<u32>,
}

impl Timeline {
    /// For how long it has neither ended a step nor had an excuse.
    fn stalled_ms(&self) -> f64 {
        let excused_ms = self.snapshot().and_then(|it| it.excused_at_us).map(|us| us as f64 / 1e3);
        excused_ms
            .map_or(self.last_step.ms, |ms| (self.wall_ms.end - ms).clamp(0.0, self.last_step.ms))
    }

    /// Whether a collective gave up waiting.
    pub(super) fn has_timed_out(&self) -> bool {
        let Some(Ending::Exception { message, .. }) = &self.identity.ending else { return false };
        let message = message.to_lowercase();
        self.last_activity().is_some_and(|it| it.role() != Role::Own)
            && (message.contains("timed out")
                || message.contains("timeout")
                || message.contains("failed to pass"))
    }
}

impl<'a> Hang<'a> {
    pub fn lost_ms(&self, attempt: &Attempt) -> f64 {
        if attempt.is_alive() { self.ms } else { attempt.unsaved_ms().max(self.ms) }
    }

    pub fn of(attempt: &Attempt<'a>) -> Option<Self> {
        let all = || attempt.timelines.iter().copied().filter(|it| it.is_last);
        let is_alive = all().any(|it| it.end().how == How::Running);
        let stalled =
            || all().filter(|it| it.snapshot().is_some() && it.end().how != How::Normally);
        let excuses = |it: &Snapshot| it.excuse.is_some_and(|it| is_alive || it != Excuse::Grace);
        let longest_ms = stalled().map(|it| it.last_step.ms).fold(0.0, f64::max);
        // An excuse ends with the rank that had it, and with the patience of those that waited.
        let has_timed_out = all().any(Timeline::has_timed_out);
        let excusable =
            || stalled().filter(|it| !has_timed_out && it.last_step.ms > longest_ms - FLOOR_MS.1);
        if excusable().filter_map(Timeline::snapshot).any(excuses) {
            return None;
        }
        // The ranks that waited for one with an excuse have that excuse too.
        let excused =
            excusable().filter(|it| it.snapshot().is_some_and(|it| it.excused_at_us.is_some()));
        let witness = stalled().max_by(|a, b| a.stalled_ms().total_cmp(&b.stalled_ms()))?;
        let ms = excused.map(Timeline::stalled_ms).fold(witness.stalled_ms(), f64::min);

        // One that has raised or exited is gone, even if it hangs on its way out.
        let is_absent = |it: &Timeline| match it.end().how {
            How::Normally => true,
            How::Exit if it.last_activity().is_some_and(|it| it.role() == Role::Waiting) => false,
            How::Exception | How::Exit => {
                it.rank() != witness.rank() && !it.has_timed_out() && !it.failed_by_another()
            }
            _ => it.snapshot().is_none(),
        };
        let stopped = stalled().filter_map(Timeline::snapshot).flat_map(|it| &it.stopped_ranks);
        let absent = BTreeSet::from_iter(
            all().filter(|it| is_absent(it)).map(Timeline::rank).chain(stopped.copied()),
        );
        let seen = all().filter(|it| !absent.contains(&it.rank())).filter_map(|it| {
            let Snapshot { stepping, groups, .. } = it.snapshot()?;
            Some(Seen { rank: it.rank(), state: stepping.state, frames: &stepping.frames, groups })
        });
        let seen = Vec::from_iter(seen);
        let mut blockage = blockage(&seen, &absent).filter(|_| witness.setting.has_peers);
        // If all but one rank wait alike, it is for that one, though nothing is known of it.
        if let Some(it) = blockage.as_mut().filter(|it| it.ranks.is_empty() && it.camps.is_empty())
            && attempt.absent_ranks().count() == 1
        {
            it.ranks.extend(attempt.absent_ranks());
        }

        let steps = witness.steps();
        let usual = witness.usual(&(steps.end.saturating_sub(15)..steps.end), START_UP.0 as usize);
        let floor_ms = if is_alive { FLOOR_MS.0 } else { FLOOR_MS.1 };
        let is_blocked = || seen.iter().all(|it| !it.state.is_running());
        let limit_ms = match usual {
            _ if has_timed_out && blockage.is_some() => 0.0,
            Some(usual) => floor_ms.max(FACTOR * usual.median_ms),
            None if is_alive || blockage.is_none() && !is_blocked() => START_UP.1,
            None => floor_ms.max(FACTOR * witness.usual(&steps, 1).map_or(0.0, |it| it.median_ms)),
        };
        // A long last step that ended in an error of its own was at work.
        let was_at_work = blockage.is_none()
            && matches!(witness.identity.ending, Some(Ending::Exception { .. }))
            && witness.identity.has_left;
        let ranks = match &blockage {
            Some(it) => it.ranks.clone(),
            None => seen
                .iter()
                .map(|it| it.rank)
                .filter(|&it| is_stalled(attempt, it, limit_ms))
                .collect(),
        };
        (ms >= limit_ms && !was_at_work).then_some(Self { witness, ms, blockage, ranks })
    }
}

fn is_stalled(attempt: &Attempt, rank: u32, limit_ms: f64) -> bool {
    attempt.timeline_of(rank).is_some_and(|it| it.stalled_ms() >= limit_ms / 2.0)
}

pub fn rule(run: &Run) -> Vec<Finding> {
    Vec::from_iter(run.hang.as_ref().filter(|_| run.has_end()).map(|hang| finding(run, hang)))
}

fn finding(run: &Run, hang: &Hang) -> Finding {
    let Hang { witness, ms, blockage, ranks } = hang;
    let culprit = ranks.first().and_then(|&rank| run.attempt.timeline_of(rank));
    let shown = culprit.filter(|it| it.snapshot().is_some()).unwrap_or(witness);
    let (when, at) = (shown.when(), clock(witness.unix_ms(witness.wall_ms.end - ms)));
    let is_alive = run.attempt.is_alive();
    let mut text = match witness.end().how {
        _ if is_alive => format!("The job has hung {when} since {at}, for {} so far.", millis(*ms)),
        How::Exception => {
            format!("The job hung {when} at {at}, and gave up {} later.", millis(*ms))
        }
        _ => format!("The job hung {when} at {at}, and was killed {} later.", millis(*ms)),
    };
    let who = wording::who(ranks, culprit.map(|it| &*it.identity.host));
    let mut subject = who.clone();
    if let Some(blockage) = blockage {
        text += &format!(" {}.", blockage.sentence(&who));
        subject = if ranks.len() == 1 {
            "It".to_owned()
        } else {
            wording::who(&BTreeSet::from_iter(ranks.first().copied()), None)
        };
    }
    let absent = run.attempt.world_size() - run.attempt.timelines.len();
    let Doing { cause, clause, frames } = match culprit {
        Some(culprit) => {
            doing(run, culprit, blockage.as_ref().is_some_and(|it| it.instead.is_some()))
        }
        None => {
            let is_whole = absent == 0 && blockage.as_ref().is_some_and(|it| it.camps.is_empty());
            let cause = if is_whole { Cause::Communication } else { Cause::Unknown };
            Doing {
                cause,
                clause: None,
                frames: if ranks.is_empty() {
                    own_frames(&witness.last_step.frames)
                } else {
                    Vec::new()
                },
            }
        }
    };
    text.extend(clause.map(|clause| format!(" {subject} {clause}.")));
    if culprit.is_none() && absent > 0 {
        let missing = words::some_ranks(run.attempt.absent_ranks());
        text += &format!(
            " There is no history of {missing}, which may never have started, or have a directory elsewhere."
        );
    }
    let waiting = blockage.as_ref().map_or(0, |it| it.waiting.len());
    let evidence = Evidence {
        frames,
        ..Evidence::from([("stalled_ms", *ms), ("waiting_ranks", waiting as f64)])
    };
    let advice = match cause {
        _ if is_alive => format!("`dyn-prof stacks {}` shows every thread.", run.dir),
        Cause::Communication if culprit.is_none() => {
            "Check the network between the hosts; NCCL_DEBUG=INFO says more.".to_owned()
        }
        _ => format!("`dyn-prof view {}` shows each rank's stack.", run.dir),
    };
    Finding {
        kind: Kind::Hang,
        ranks: Vec::from_iter(ranks.iter().copied()),
        first_step: Some(shown.last_step.step),
        last_step: Some(shown.last_step.step),
        cause,
        lost_ms: hang.lost_ms(run.attempt),
        text,
        evidence,
        advice: Some(advice),
    }
}

struct Doing {
    cause: Cause,
    /// Such as "slept in load (train.py:4)".
    clause: Option<String>,
    frames: Vec<Frame>,
}

fn doing(run: &Run, culprit: &Timeline, is_in_collective: bool) -> Doing {
    let snapshots = run.attempt.timelines.iter().filter_map(|it| it.snapshot());
    let is_stopped = snapshots.flat_map(|it| &it.stopped_ranks).any(|&it| it == culprit.rank());
    let end = culprit.end();
    let has_failed = matches!(end.how, How::Exception | How::Exit)
        && !culprit.failed_by_another()
        && !is_in_collective;
    let snapshot =
        culprit.snapshot().filter(|_| !is_stopped && !has_failed && end.how != How::Normally);
    let Some(snapshot) = snapshot else {
        let (cause, clause) = match end.how {
            _ if is_stopped => {
                (Cause::Cpu, "had been stopped, as by SIGSTOP or a debugger".to_owned())
            }
            How::Running | How::Unknown => (
                Cause::Unknown,
                "had fallen silent: it was killed or frozen, or its host was lost".to_owned(),
            ),
            _ => (
                culprit.cause_of_death(),
                format!("{} in step {}", end.text, words::number(end.step)),
            ),
        };
        let frames = if matches!(end.how, How::Exception | How::Signal) {
            own_frames(&end.frames)
        } else {
            Vec::new()
        };
        return Doing { cause, clause: Some(clause), frames };
    };

    // CUDA spins while it waits.
    let may_wait_for_gpu = snapshot.stepping.state == State::Native
        && culprit.last_step.gpu_busy_ms >= 0.75 * culprit.last_step.ms;
    let activity = match culprit.last_activity() {
        Some(Activity::Native) if may_wait_for_gpu => Activity::Device,
        activity => activity.unwrap_or(Activity::Unknown),
    };
    let mut frames = own_frames(&snapshot.stepping.frames);
    let at = |frames: &[Frame]| {
        frames.first().map(|it| format!(" in {}", it.brief())).unwrap_or_default()
    };
    let mut workers = snapshot.workers.iter().enumerate().filter(|it| it.1.is_loading());
    let (cause, clause) = match (activity, workers.next().filter(|_| activity == Activity::Loading))
    {
        _ if is_in_collective => (Cause::Code, format!("made its own call{}", at(&frames))),
        (_, Some((number, worker))) => {
            let own = own_frames(&worker.frames);
            let was = if worker.state.is_running() { "kept running" } else { "was blocked" };
            let clause = format!(
                "waited for data: loader worker {number} (pid {}) {was}{}",
                worker.pid,
                at(&own)
            );
            frames.splice(..0, own);
            (Cause::Data, clause)
        }
        _ => {
            let did = match activity {
                Activity::Loading => "waited for data",
                Activity::Compiling => "was compiling",
                Activity::Collecting => "was in Python's garbage collector",
                Activity::Contending => "waited for the GIL, which another of its threads held,",
                Activity::Device => "waited for its device",
                _ if snapshot.stepping.state.is_running() => "kept running",
                Activity::Sleeping => "slept",
                Activity::Files => "was blocked on a file or a pipe",
                Activity::Network | Activity::Polling => "waited for the network",
                Activity::Joining => "waited for another of its threads or processes",
                Activity::Locked => "waited for a lock",
                _ => "was blocked",
            };
            (activity.cause(), format!("{did}{}", at(&frames)))
        }
    };
    Doing { cause, clause: Some(clause), frames }
}
