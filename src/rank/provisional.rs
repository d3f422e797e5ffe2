//! A process that has joined before its first step, so that its start-up is seen.
//!
//! It has no stepper and takes no captures. As its first step begins it withdraws and joins anew,
//! so that nothing about that step depends on whether it had joined early.

use dyn_prof_analysis::history::Ending;
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::segment::Segment;
use dyn_prof_os::procfs;
use dyn_prof_protocol::message::{Command, Message, Origin};
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::status::RankStatus;

use super::Rank;
use crate::backend::Placement;
use crate::context::{NOT_STEPPING_YET, RankState};
use crate::controller::StopReason;
use crate::launch::dir_from_environment;

/// Why a process that has not stepped is taken for a rank, from the weakest up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grounds {
    /// It uses a framework.
    Guess,
    /// Its environment names its rank, as that of a rank's children does too.
    Launcher,
    /// It has begun to join a process group.
    Group,
}

/// What is known of such a process.
#[derive(Debug, Clone, Copy)]
pub struct EarlyJoin {
    /// Why it joins.
    pub grounds: Grounds,
    /// Its place, where the job has said that itself.
    pub placement: Option<Placement>,
    /// The `pthread_t` of its main thread.
    pub main_thread: u64,
}

impl Grounds {
    /// Whether they suffice, given the ranks that the job has on this host.
    pub fn suffice(self) -> bool {
        let control = dir_from_environment().and_then(|dir| ControlDir::make_named(&dir));
        let Ok(control) = control else { return false };
        let segments = Segment::all_live().filter(|it| it.name().is_for(&control));
        let ranks = Vec::from_iter(segments.flat_map(|it| it.ranks()));
        let pids = Vec::from_iter(ranks.iter().map(|it| it.record.pid));
        let own = std::process::id();
        match self {
            Self::Guess => pids.is_empty(),
            Self::Launcher => !pids.iter().any(|&pid| descends(own, pid) || descends(pid, own)),
            // A rank's helper may have a group of its own, as one that saves checkpoints does.
            Self::Group => !ranks.iter().any(|it| it.step > 0 && descends(own, it.record.pid)),
        }
    }
}

fn descends(pid: u32, from: u32) -> bool {
    pid != from && (from == 1 || procfs::lineage(pid).contains(&from))
}

impl Rank {
    /// Takes in what has become known of a provisional rank.
    pub fn learn(&self, early: EarlyJoin) {
        self.grounds.lock().iter_mut().for_each(|it| *it = early.grounds.max(*it));
        self.context.boundaries.follow_main_thread(early.main_thread);
        if let Some(placement) = early.placement {
            self.context.update(|state| state.place(placement));
        }
    }

    /// Whether it has turned out to be the launcher of the ranks.
    pub fn is_launcher(&self) -> bool {
        let is_in_doubt = self.grounds.lock().is_some_and(|it| it < Grounds::Group);
        let is_descendant = |it: &RankStatus| descends(it.record.pid, std::process::id());
        is_in_doubt && self.context.segment().ranks().iter().any(is_descendant)
    }

    /// One that nothing has shown to be a rank keeps its story only if that ends badly.
    pub(super) fn withdraw_if_guessed(&self) {
        if *self.grounds.lock() == Some(Grounds::Guess) && !self.context.state.lock().is_placed {
            self.context.journal.set_ending(Ending::Withdrawn);
        }
    }

    /// Refuses a capture. A saved one is left for the real join, which reads the file.
    pub(super) fn refuse(&self, state: &mut RankState, message: Message, earliest: u64) {
        if matches!(&message.command, Command::Capture(spec) if spec.origin != Origin::Save) {
            let mut actions = state.controller.receive(message, earliest);
            let reason = StopReason(Outcome::Missed, NOT_STEPPING_YET.to_owned());
            actions.extend(state.controller.dismiss(|_| true, reason));
            self.send_dismissals(state, actions);
        }
    }
}
