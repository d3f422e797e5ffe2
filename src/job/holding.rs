//! Holding one of the job's threads, for as long as the [`Pauser`](crate::controller::Pauser) says.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use dyn_prof_monitor::segment::LinkState;
use dyn_prof_os::host;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::pause::Control;

use super::peers::LocalPeers;
use super::{Job, steady_time};
use crate::controller::{Collectives, Now, PauseDecision};
use crate::log::Level;

/// How often a held thread lets its runtime look for signals. All else wakes it at once.
pub(super) const SIGNAL_TICK: Duration = Duration::from_millis(100);
/// How long the job's store must outlive a `terminate`, for the other hosts to read that there.
const FAREWELL: Duration = Duration::from_millis(1500);

/// What became of a boundary.
pub enum Passage {
    Straight,
    AfterHold,
    Exit(u8),
}

impl Job {
    /// Makes this rank pause at the boundary that is being taken, or else at its next.
    pub fn hold_at_boundary(&self, why: &str) {
        self.at_desk(|desk| desk.pauser.hold_before(self.member.step(), why.to_owned()));
    }

    /// Holds the calling thread here, at `module`, within a step, unless that step is over.
    pub fn hold_within_step(&self, why: &str, module: &str) {
        if self.desk.lock().is_ending_step {
            return self.hold_at_boundary(why);
        }
        self.learn_collectives();
        self.at_desk(|desk| {
            if !self.closing.load(Acquire) {
                desk.pauser.hold_within(self.member.step(), why, module, steady_time());
            }
        });
        self.sit_out();
        // Hooks are removed only at a boundary, since this may be inside one of them.
        if self.desk.lock().pauser.is_seeking() {
            self.follow_modules();
        }
    }

    /// Whether `resume --to` or `--next` is looking for a module with one of these `names`.
    pub fn seeks(&self, names: &[&str]) -> bool {
        let desk = self.desk.lock();
        names.iter().any(|name| desk.pauser.seeks(name))
    }

    /// Frees this rank unasked. If it was held, the others are freed too, since it may need them.
    pub fn let_go(&self) {
        let was_held = self.at_desk(|desk| {
            let was_held = desk.pauser.is_held();
            desk.pauser.free(steady_time());
            was_held
        });
        if was_held {
            self.announce(Command::Control(Control::Resume));
        }
    }

    /// Takes the boundary before `step`, and stays there while the rank is paused.
    pub(super) fn pass_boundary(&self, step: u64) -> Passage {
        if let Some(code) = self.desk.lock().pauser.final_exit {
            return Passage::Exit(code);
        }
        let mut passage = Passage::Straight;
        loop {
            self.follow_modules();
            let is_engaged = self.at_desk(|desk| {
                self.catch_up(desk, step.saturating_add(1));
                desk.discard.reach(step);
                desk.pauser.is_engaged()
            });
            self.guard_updates();
            if !is_engaged {
                return passage;
            }
            self.learn_collectives();
            let decision = self.at_desk(|desk| {
                let now = Now { time: steady_time(), ..self.now(desk, step) };
                desk.pauser.boundary(now, &LocalPeers(&self.member))
            });
            match decision {
                PauseDecision::Go => {
                    self.follow_modules();
                    return passage;
                }
                PauseDecision::Hold => self.sit_out(),
                PauseDecision::Exit { code, why } => {
                    self.take_leave(step, code, &why);
                    return Passage::Exit(code);
                }
            }
            passage = Passage::AfterHold;
        }
    }

    fn learn_collectives(&self) {
        let (member, timeout) = (&self.member, self.backend.collective_timeout());
        let here = || member.segment().ranks().len() as u32;
        let ranks = self.placement().world_size.unwrap_or_else(here);
        // A rank that is a step ahead has waited through whatever held up this one's last step.
        let last_step = member.segment().step_times(member.token()).pop().unwrap_or_default();
        let delay = last_step.saturating_sub(member.step_time().unwrap_or_default());
        let blocked = member.in_step().saturating_add(delay);
        let collectives = timeout.map(|timeout| Collectives { timeout, ranks, blocked });
        self.at_desk(|desk| desk.pauser.collectives = collectives);
    }

    /// Has the backend report modules while one is sought, and no longer.
    pub(super) fn follow_modules(&self) {
        let change = {
            let mut desk = self.desk.lock();
            let is_seeking = desk.pauser.is_seeking();
            (std::mem::replace(&mut desk.follows_modules, is_seeking) || is_seeking)
                .then_some(is_seeking)
        };
        let Some(is_seeking) = change else { return };
        match self.backend.follow_modules(is_seeking) {
            Err(error) if is_seeking => {
                self.hold_at_boundary(&format!("it cannot stop at a module: {error}"));
            }
            _ => {}
        }
    }

    /// Returns once the rank is not held.
    fn sit_out(&self) {
        let Some(pause) = self.desk.lock().pauser.pause_state().pause else { return };
        let (rank, step) = (self.placement().rank, self.member.step());
        let place = pause.place(step);
        self.log.write(Level::Warning, &format!("rank {rank} is paused {place}: {}", pause.why));

        let mut expiry = None;
        let waited = self.backend.wait(&mut || {
            self.run_errands();
            expiry = self.at_desk(|desk| desk.pauser.expire(steady_time()));
            self.doze()
        });
        if waited.is_err() {
            self.let_go();
        } else if expiry.as_ref().is_some_and(|expiry| expiry.must_free_others) {
            self.announce(Command::Control(Control::Resume));
        }
        let why = waited.err().map(|error| error.to_string()).or(expiry.map(|expiry| expiry.why));
        let resumes = format!("rank {rank} resumes in step {step}");
        match why {
            Some(why) => self.log.write(Level::Warning, &format!("{resumes}: {why}")),
            None => self.log.write(Level::Info, &resumes),
        }
    }

    /// Sleeps until there may be something to do. Returns false at once if the rank is not held.
    fn doze(&self) -> bool {
        let mut desk = self.desk.lock();
        let Some(deadline) = desk.pauser.deadline() else { return false };
        if desk.errands.is_empty() {
            self.stirred
                .wait_for(&mut desk, deadline.saturating_sub(steady_time()).min(SIGNAL_TICK));
        }
        true
    }

    fn take_leave(&self, step: u64, code: u8, why: &str) {
        let rank = self.placement().rank;
        let text = format!("rank {rank} exits with status {code} before step {step}: {why}");
        self.log.write(Level::Warning, &text);
        self.follow_modules();
        if host::is_main_thread() {
            self.stop_discarding();
        } else {
            // A pool's worker goes on to its next task, which must not train while the process ends.
            self.at_desk(|desk| desk.pauser.final_exit = Some(code));
        }
        if self.member.segment().link().state() == LinkState::Up {
            let started = Instant::now();
            let _ = self.backend.wait(&mut || {
                std::thread::sleep(SIGNAL_TICK);
                started.elapsed() < FAREWELL
            });
        }
    }
}
