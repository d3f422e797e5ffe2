//! When a rank that ends no step is looked at, and whether it has a reason not to.

use crate::activity::{Activity, Purpose, Role, Setting, StackFacts};
use super::waits::may_poll;
use crate::history::{Excuse, State, Whereabouts};

/// How long a checkpoint or an evaluation may show no headway.
const GRACE_US: u64 = 300_000_000;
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
        match (activity, purpose) {
            (Activity::Serving, _) => Some(Excuse::Idle),
            (_, None) if self.is_between_calls && is_blocked && !self.has_peers => {
                Some(Excuse::Idle)
            }
            _ if self.written_bytes >= HEADWAY_BYTES && activity.role() == Role::Own => {
                Some(Excuse::Headway)
            }
            (Activity::Computing, Some(Purpose::Evaluation)) => Some(Excuse::Headway),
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
