//! When a rank that ends no step is looked at, and whether it has a reason not to.

use super::waits::may_poll;
use crate::activity::{Activity, Purpose, Role, Setting, StackFacts};
use crate::finding::Frame;
use crate::history::{Excuse, State, Whereabouts};

/// How long a checkpoint or an evaluation may show no headway.
const GRACE_US: u64 = 300_000_000;
/// How long an evaluation that computes makes headway without leaving one call.
const ONE_CALL_US: u64 = 300_000_000;
/// And how long at all, since a loop over endless data looks like any other.
const EVALUATION_US: u64 = 6 * 3_600_000_000;
/// How often a rank that stands still is looked at.
pub const LOOK_US: u64 = 2_000_000;
const MAX_SNAPSHOT_GAP_US: u64 = 600_000_000;
/// Less than this between two looks may be a log.
const HEADWAY_BYTES: u64 = 256 << 10;

/// What a rank that stands still shows at one look.
pub struct Look<'a> {
    pub stepping: &'a Whereabouts,
    pub has_peers: bool,
    /// Whether its steps are the calls of a function, and none is under way.
    pub is_between_calls: bool,
    /// By the stepping thread, since the last look.
    pub written_bytes: u64,
    /// Since the step began or the rank was last excused.
    pub stalled_us: u64,
    pub in_step_us: u64,
    /// See [`Stay`].
    pub in_call_us: u64,
}

/// The call in which a thread has been at every reading. A loop that spins stays in one.
#[derive(Default)]
pub struct Stay {
    /// Innermost first.
    frames: Vec<Frame>,
    /// From the start of the step.
    pub since_us: u64,
}

impl Stay {
    pub fn follow(&mut self, frames: &[Frame], in_step_us: u64) {
        let Some((innermost, callers)) = frames.split_first() else { return };
        let is_same = |(it, its_callers): (&Frame, &[Frame])| {
            it.function == innermost.function && its_callers == callers
        };
        if !self.frames.split_first().is_some_and(is_same) {
            *self = Self { frames: frames.to_vec(), since_us: in_step_us };
        }
    }
}

impl Look<'_> {
    /// Whether it may be waiting for other ranks, which only a look at its collectives can tell.
    pub fn may_wait(&self) -> bool {
        let activity = self.activity();
        activity.role() != Role::Own || self.stepping.state == State::Native || may_poll(activity)
    }

    fn activity(&self) -> Activity {
        let setting = Setting { has_device: false, has_peers: self.has_peers };
        StackFacts::of(&self.stepping.frames).activity(self.stepping.state, setting)
    }

    pub fn excuse(&self) -> Option<Excuse> {
        let (activity, purpose) = (self.activity(), StackFacts::of(&self.stepping.frames).purpose);
        let is_blocked =
            matches!(activity.role(), Role::Unclear | Role::Unseen) || activity.may_be_a_wait();
        let is_getting_on = self.in_call_us < ONE_CALL_US && self.in_step_us < EVALUATION_US;
        match (activity, purpose) {
            (Activity::Serving, _) => Some(Excuse::Idle),
            (_, None) if self.is_between_calls && is_blocked && !self.has_peers => {
                Some(Excuse::Idle)
            }
            _ if self.written_bytes >= HEADWAY_BYTES && activity.role() == Role::Own => {
                Some(Excuse::Headway)
            }
            (Activity::Computing, Some(Purpose::Evaluation)) if is_getting_on => {
                Some(Excuse::Headway)
            }
            (_, Some(_)) if activity.role() != Role::Waiting && self.stalled_us < GRACE_US => {
                Some(Excuse::Grace)
            }
            _ => None,
        }
    }
}

/// For how long a step must have lasted to be looked at.
pub fn first_look_us(usual_step_us: u64) -> u64 {
    usual_step_us.saturating_mul(3).max(LOOK_US)
}

/// The time until the next snapshot, which doubles, so that a hang of days takes little room.
pub fn snapshot_gap_us(stalled_us: u64) -> u64 {
    (stalled_us * 3 / 4).clamp(LOOK_US / 2, MAX_SNAPSHOT_GAP_US)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE_US: u64 = 60_000_000;

    /// The minute in which an evaluation that is in `calls` by turns has no excuse left.
    fn unexcused_minute(calls: &[(&str, u32)]) -> Option<u64> {
        let frame = |(function, line): (&str, u32)| Frame {
            function: function.into(),
            file: "train.py".into(),
            line: Some(line),
        };
        let (mut stay, mut excused_us) = (Stay::default(), 0);
        (0..1000).zip(calls.iter().cycle()).find_map(|(minute, &call)| {
            let frames = vec![frame(call), frame(("evaluate", 1))];
            let (stepping, in_step_us) =
                (Whereabouts { state: State::Running, frames }, minute * MINUTE_US);
            stay.follow(&stepping.frames, in_step_us);
            let look = Look {
                stepping: &stepping,
                has_peers: true,
                is_between_calls: false,
                written_bytes: 0,
                stalled_us: in_step_us - excused_us,
                in_step_us,
                in_call_us: in_step_us - stay.since_us,
            };
            if look.excuse() == Some(Excuse::Headway) {
                excused_us = in_step_us;
            }
            look.excuse().is_none().then_some(minute)
        })
    }

    #[test]
    fn an_evaluation_that_spins_is_excused_for_minutes_and_one_that_moves_for_hours() {
        assert_eq!(unexcused_minute(&[("spin", 5), ("spin", 6)]), Some(9));
        assert_eq!(unexcused_minute(&[("load", 5), ("forward", 9)]), Some(6 * 60 + 4));
    }
}
