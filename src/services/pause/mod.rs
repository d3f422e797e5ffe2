//! The service that pauses or ends the job. It holds one of the job's threads for as long as
//! the [`Pauser`] says.

mod discard;
mod terminate;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use dyn_prof_monitor::segment::LinkState;
use dyn_prof_os::host;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::pause::{Control, PauseState};
use parking_lot::Mutex;

use self::terminate::Terminator;
use super::Service;
use super::broadcast::broadcast;
use crate::context::{RankContext, RankState, steady_time};
use crate::controller::{Collectives, Now, PauseDecision, Pauser};

/// How often a held thread lets its runtime look for signals. All else wakes it at once.
const SIGNAL_TICK: Duration = Duration::from_millis(100);
/// How long the job's store must outlive a `terminate`, for the other hosts to read that there.
const RELAY_GRACE: Duration = Duration::from_millis(1500);

/// What became of a boundary.
pub enum BoundaryOutcome {
    Passed,
    AfterHold,
    Exit(u8),
}

pub struct PauseService {
    context: Arc<RankContext>,
    /// Locked after the rank's state, and changed only with that.
    pauser: Mutex<Pauser>,
    pub terminator: Terminator,
    /// Whether the runtime reports modules to the pauser.
    follows_modules: AtomicBool,
    is_step_over: AtomicBool,
}

impl Service for PauseService {
    fn receive(&self, state: &mut RankState, message: &Message) {
        if let Command::Control(control) = &message.command {
            let (id, step) = (message.id.clone(), self.context.step());
            self.edit(state, |pauser| pauser.receive(id, control.clone(), step, steady_time()));
            self.terminator.receive(state, control);
        }
    }
}

impl PauseService {
    pub fn new(context: &Arc<RankContext>) -> Self {
        Self {
            context: context.clone(),
            pauser: Mutex::default(),
            terminator: Terminator::new(context),
            follows_modules: false.into(),
            is_step_over: false.into(),
        }
    }

    /// Changes the pauser, and what the rank's `state` shows of it.
    pub fn edit<T>(&self, state: &mut RankState, change: impl FnOnce(&mut Pauser) -> T) -> T {
        let mut pauser = self.pauser.lock();
        let (result, guards_updates) = (change(&mut pauser), state.pause_state.guards_updates);
        state.pause_state = PauseState { guards_updates, ..pauser.pause_state() };
        state.clock = pauser.clock();
        state.wake_at("pause", Some(pauser.wake_step()));
        result
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Pauser) -> T) -> T {
        self.context.update(|state| self.edit(state, change))
    }

    /// Runs `work` on a step that has ended. A pause that it asks for is taken at the boundary.
    pub fn after_step(&self, work: impl FnOnce()) {
        self.is_step_over.store(true, SeqCst);
        work();
        self.is_step_over.store(false, SeqCst);
    }

    /// Frees the rank and removes its hooks, once it accepts no more commands.
    pub fn close(&self) {
        self.release();
        self.terminator.stop_discarding();
        self.follow_modules();
    }

    /// Makes this rank pause at the boundary that is being taken, or else at its next.
    fn hold_at_boundary(&self, why: &str) {
        self.update(|pauser| pauser.hold_before(self.context.step(), why.to_owned()));
    }

    /// Holds the calling thread here, at `module`, within a step, unless that step is over.
    pub fn hold_within_step(&self, why: &str, module: &str) {
        if self.is_step_over.load(SeqCst) {
            return self.hold_at_boundary(why);
        }
        self.learn_collectives();
        self.update(|pauser| {
            if !self.context.is_closing() {
                pauser.hold_within(self.context.step(), why, module, steady_time());
            }
        });
        self.wait_while_held();
        // Hooks are removed only at a boundary, since this may be inside one of them.
        if self.pauser.lock().is_seeking() {
            self.follow_modules();
        }
    }

    /// Whether `resume --to` or `--next` is looking for a module with one of these `names`.
    pub fn seeks(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.pauser.lock().seeks(name))
    }

    /// Frees this rank unasked. If it was held, the others are freed too, since it may need them.
    pub fn release(&self) {
        let was_held = self.update(|pauser| {
            let was_held = pauser.is_held();
            pauser.free(steady_time());
            was_held
        });
        if was_held {
            broadcast(&self.context, Command::Control(Control::Resume));
        }
    }

    /// Takes the boundary before `step`, and stays there while the rank is paused.
    pub fn pass_boundary(&self, step: u64, catch_up: impl Fn(&mut RankState)) -> BoundaryOutcome {
        if let Some(code) = self.pauser.lock().final_exit {
            return BoundaryOutcome::Exit(code);
        }
        let mut outcome = BoundaryOutcome::Passed;
        loop {
            self.follow_modules();
            let is_engaged = self.context.update(|state| {
                catch_up(state);
                self.terminator.edit(state, |discard| discard.reach(step));
                self.pauser.lock().is_engaged()
            });
            self.terminator.guard_updates();
            if !is_engaged {
                return outcome;
            }
            self.learn_collectives();
            let decision = self.context.update(|state| {
                let now = Now { time: steady_time(), ..self.context.now(state, step) };
                self.edit(state, |pauser| pauser.boundary(now, &*self.context.member))
            });
            match decision {
                PauseDecision::Go => {
                    self.follow_modules();
                    return outcome;
                }
                PauseDecision::Hold => self.wait_while_held(),
                PauseDecision::Exit { code, why } => {
                    self.prepare_exit(step, code, &why);
                    return BoundaryOutcome::Exit(code);
                }
            }
            outcome = BoundaryOutcome::AfterHold;
        }
    }

    fn learn_collectives(&self) {
        let (member, timeout) = (&self.context.member, self.context.backend.collective_timeout());
        let here = || member.segment().ranks().len() as u32;
        let ranks = self.context.placement().world_size.unwrap_or_else(here);
        // A rank that is a step ahead has waited through whatever held up this one's last step.
        let last_step = member.segment().step_times(member.token()).pop().unwrap_or_default();
        let delay = last_step.saturating_sub(member.step_time().unwrap_or_default());
        let blocked = member.in_step().saturating_add(delay);
        let collectives = timeout.map(|timeout| Collectives { timeout, ranks, blocked });
        self.update(|pauser| pauser.collectives = collectives);
    }

    /// Has the runtime report modules while one is sought, and no longer.
    fn follow_modules(&self) {
        let change = {
            let mut state = self.context.state.lock();
            let is_seeking = self.pauser.lock().is_seeking();
            state.wake_at("modules", is_seeking.then_some(0));
            (self.follows_modules.swap(is_seeking, SeqCst) || is_seeking).then_some(is_seeking)
        };
        let Some(is_seeking) = change else { return };
        match self.context.runtime.follow_modules(is_seeking) {
            Err(error) if is_seeking => {
                self.hold_at_boundary(&format!("it cannot stop at a module: {error}"));
            }
            _ => {}
        }
    }

    /// Returns once the rank is not held.
    fn wait_while_held(&self) {
        let Some(pause) = self.pauser.lock().pause_state().pause else { return };
        let (rank, step) = (self.context.placement().rank, self.context.step());
        let place = pause.place(step);
        self.context.log.warn(format!("rank {rank} is paused {place}: {}", pause.why));

        let mut expiry = None;
        let waited = self.context.runtime.wait(&mut || {
            self.context.run_boundary_calls();
            expiry = self.update(|pauser| pauser.expire(steady_time()));
            self.sleep_while_held()
        });
        if waited.is_err() {
            self.release();
        } else if expiry.as_ref().is_some_and(|expiry| expiry.must_free_others) {
            broadcast(&self.context, Command::Control(Control::Resume));
        }
        let why = waited.err().map(|error| error.to_string()).or(expiry.map(|expiry| expiry.why));
        let resumes = format!("rank {rank} resumes in step {step}");
        match why {
            Some(why) => self.context.log.warn(format!("{resumes}: {why}")),
            None => self.context.log.info(resumes),
        }
    }

    /// Sleeps until there may be something to do. Returns false at once if the rank is not held.
    fn sleep_while_held(&self) -> bool {
        let mut state = self.context.state.lock();
        let Some(deadline) = self.pauser.lock().deadline() else { return false };
        if state.calls.is_empty() {
            let max_wait = deadline.saturating_sub(steady_time()).min(SIGNAL_TICK);
            self.context.changed.wait_for(&mut state, max_wait);
        }
        true
    }

    fn prepare_exit(&self, step: u64, code: u8, why: &str) {
        let rank = self.context.placement().rank;
        let text = format!("rank {rank} exits with status {code} before step {step}: {why}");
        self.context.log.warn(&text);
        self.follow_modules();
        if host::is_main_thread() {
            self.terminator.stop_discarding();
        } else {
            // A pool's worker goes on to its next task, which must not train while the process ends.
            self.update(|pauser| pauser.final_exit = Some(code));
        }
        if self.context.segment().link().state() == LinkState::Up {
            let started = Instant::now();
            let _ = self.context.runtime.wait(&mut || {
                std::thread::sleep(SIGNAL_TICK);
                started.elapsed() < RELAY_GRACE
            });
        }
    }
}
