//! The job's own thread: the step counter, and what the controller decides at a boundary.

use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Once, mpsc};

use dyn_prof_monitor::config_file::ConfigFile;
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{CaptureSpec, Origin};
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::request::Start;
use rustix::process::getpid;

use super::Rank;
use super::active::Active;
use super::overlap::Overlap;
use crate::capture::{MemoryBudget, Usage};
use crate::context::{IoWork, RankContext, RankState};
use crate::controller::{Action, LAG, Now, QueuedRequest, StopReason};
use crate::memory;
use crate::services::BoundaryOutcome;

pub struct Stepper {
    rank: Arc<Rank>,
    /// The rank's, kept here so that an idle step follows one pointer less.
    context: Arc<RankContext>,
    step: u64,
    /// The numbers passed over at the boundary that is being taken.
    skipped: u64,
    active: Option<Active>,
    overlap: Overlap,
    /// The step in which the latest capture stopped.
    stopped_in: Option<u64>,
    /// Whether the captures are being driven in the middle of a step.
    is_mid_step: bool,
    deferred: Option<Deferred>,
    /// Whether the capture began at `init`, and has seen no boundary since.
    is_in_first_step: bool,
}

/// Boundaries that fell where no probe may be driven, and that the captures have yet to take.
struct Deferred {
    /// The step that began at the first of them.
    step: u64,
    /// Such as "a backward pass".
    place: String,
}

impl Stepper {
    pub fn new(rank: Arc<Rank>, step: u64) -> Self {
        Self {
            context: rank.context.clone(),
            rank,
            step,
            skipped: 0,
            active: None,
            overlap: Overlap::default(),
            stopped_in: None,
            is_mid_step: false,
            deferred: None,
            is_in_first_step: false,
        }
    }

    /// Takes the boundary before the job's first step.
    pub fn begin(&mut self) {
        self.handle_boundary();
        self.is_in_first_step = self.active.is_some();
    }

    /// Starts the first step's capture anew, for a framework that was loaded after `init`.
    pub fn begin_capture_again(&mut self) {
        let Some(placeholder) = self.active.take_if(|_| self.is_in_first_step) else { return };
        let start = placeholder.is_recording().then_some(Action::Start(self.step));
        let queued = placeholder.discard();
        self.decide(|_, _, _| [Action::Prepare(queued)].into_iter().chain(start).collect());
    }

    /// Ends a step, and says whether its boundary must be handled. This is all of an idle step.
    #[inline]
    pub fn advance(&mut self) -> bool {
        let now_ns = host::now_ns();
        self.step += 1;
        self.context.boundaries.step(self.step, now_ns);
        let member = &self.context.member;
        member.reach(self.step, now_ns, now_ns.saturating_sub(member.stepped_ns()));
        self.context.needs_attention(self.step)
    }

    /// Ends a step, and begins `step`, whichever that is. Returns any exit status.
    pub fn step_to(&mut self, step: u64) -> Option<u8> {
        if step > self.step {
            self.context.member.skip(self.step + 1..step);
            (self.skipped, self.step) = (step - self.step - 1, step - 1);
        }
        let exit = self.advance().then(|| self.handle_boundary()).flatten();
        self.skipped = 0;
        self.jump_to(step);
        exit
    }

    /// Takes the boundary before the current step. Returns an exit status if the job must end here.
    #[cold]
    pub fn handle_boundary(&mut self) -> Option<u8> {
        self.is_in_first_step = false;
        self.rank.services.each(|service| service.end_step());
        self.context.run_boundary_calls();
        // Before any pause, so that a capture whose last step has ended does not wait for that.
        self.drive_captures();
        let catch_up = |state: &mut _| self.rank.catch_up(state, self.step.saturating_add(1));
        let outcome = self.rank.services.pause.pass_boundary(self.step, catch_up);
        if self.context.is_preempted() {
            self.stop_for_sigterm();
        }
        match outcome {
            BoundaryOutcome::Passed => {}
            // What was asked for during the pause may start here.
            BoundaryOutcome::AfterHold if self.deferred.is_some() => {}
            BoundaryOutcome::AfterHold => self.start_what_is_due(),
            BoundaryOutcome::Exit(code) => return Some(code),
        }
        self.begin_services_step();
        None
    }

    /// Ends the capture and the job's steps here, unless the probe must be stopped elsewhere.
    fn stop_for_sigterm(&mut self) {
        if self.deferred.is_none() && self.active.as_mut().is_some_and(Active::is_drivable) {
            self.abort(self.rank.exit_reason(Outcome::Truncated));
        }
        if self.active.is_none() {
            self.rank.wait_for_death();
        }
    }

    /// Lets another thread stop the probe for the main thread, if the probe allows that.
    pub fn take_over_probe(&mut self) {
        let allows = |it: &&mut Active| it.traits.can_be_taken_over && it.owner.0 == getpid();
        self.active.iter_mut().filter(allows).for_each(|it| it.traits.thread_bound = false);
    }

    /// Ends the capture with what needs no call to its probe.
    pub fn abandon_probe(&mut self) {
        self.active.iter_mut().for_each(Active::abandon_probe);
        self.is_mid_step = true;
        self.abort(self.rank.exit_reason(Outcome::Truncated));
    }

    /// Unlike a boundary, this is no step of a running capture.
    fn start_what_is_due(&mut self) {
        self.decide(|rank, state, now| state.controller.jump(now, &*rank.context.member));
    }

    fn drive_captures(&mut self) {
        let step = self.step;
        if self.active.is_none() {
            self.context.find_placement();
        }
        let is_due = self.context.update(|state| {
            state.postpone_lookup(step);
            self.rank.catch_up(state, step);
            state.controller.wake_step() <= step
        });
        if self.active.as_ref().is_some_and(|it| self.overlap.passes_over(it.capture())) {
            return self.start_what_is_due();
        }
        if is_due && let Some(place) = self.context.runtime.defer() {
            self.deferred.get_or_insert(Deferred { step, place });
            return;
        }
        let merged = self.deferred.take().filter(|it| it.step < step).map(|it| {
            let (first, last, place) = (it.step.saturating_sub(1), step - 1, it.place);
            format!("no capture can start, step or stop within {place}, so the steps from {first} to {last} were seen as one")
        });
        if let Some(active) = &mut self.active {
            merged.iter().for_each(|text| active.capture().warn(text));
            if !active.is_drivable() {
                // The thread that must stop the probe seems not to be coming back.
                if active.owner.1.elapsed() > LAG.1 {
                    let reason = "another thread took over the steps".to_owned();
                    return self.abort(StopReason(Outcome::Failed, reason));
                }
                return active.capture().warn(
                    "step was called from several threads, and this profiler follows only the one that started it, so some labels cover more than one step",
                );
            }
        }
        self.decide(|rank, state, now| {
            let mut actions = state.controller.boundary(now, &*rank.context.member);
            for action in &mut actions {
                if let (Action::Dismiss(_, StopReason(Outcome::Missed, why)), Some(text)) =
                    (action, &merged)
                {
                    why.clone_from(text);
                }
            }
            actions
        });
        self.overlap.note_boundary();
    }

    /// Tells whoever records this step, or has recorded the last, that it is not one whole update.
    pub fn warn_of_step(&self, what: &str) {
        static FIRST: Once = Once::new();
        let text = format!("step {} {what}; to say where steps end, use --step-on", self.step);
        match &self.active {
            Some(active) => active.capture().warn(text),
            None if self.stopped_in == Some(self.step) => self.context.log.warn(text),
            None => FIRST.call_once(|| self.context.log.info(text)),
        }
    }

    pub fn jump_to(&mut self, step: u64) {
        if step == self.step {
            return;
        }
        let old = std::mem::replace(&mut self.step, step);
        self.context.boundaries.renumber(step, host::now_ns());
        self.context.find_placement();
        // A job that resumes after `init` has yet to do the work, which must get its own number.
        let renumbers =
            self.is_in_first_step && self.active.as_ref().is_some_and(Active::is_recording);
        self.decide(|rank, state, now| {
            rank.context.member.jump_to(step, host::now_ns());
            rank.services.pause.edit(state, |pauser| pauser.jump(old, step));
            rank.catch_up(state, step);
            let actions = state.controller.jump(now, &*rank.context.member);
            renumbers.then_some(Action::Step(step)).into_iter().chain(actions).collect()
        });
        self.begin_services_step();
    }

    /// Has the services, as they are set now, apply to the rest of this step.
    pub fn begin_services_step(&self) {
        self.rank.services.each(|service| service.begin_step(self.step));
    }

    pub fn start(&mut self, config: Option<&Path>) {
        let path = config.unwrap_or(&self.rank.config);
        let file = ConfigFile::read(path).map_err(|error| ConfigFile::unreadable(path, &error));
        match file.and_then(|file| file.parse(path)) {
            Ok(parsed) => drop(self.start_capture(CaptureSpec::new(Origin::Code, parsed))),
            Err(error) => self.context.log.error(error),
        }
    }

    /// Starts `spec` now, if it is for this rank. Returns its id, and where its receipt will come.
    pub fn start_capture(
        &mut self,
        mut spec: CaptureSpec,
    ) -> Option<(Id, mpsc::Receiver<Receipt>)> {
        self.context.find_placement();
        if !spec.request.selects(self.context.placement().rank) {
            return None;
        }
        spec.request.start_step = Start::Soon;
        spec.warnings.retain(|warning| !warning.starts_with("start_step:"));
        let (id, (sender, receiver)) = (Id::fresh(), mpsc::channel());
        self.rank.admit_now(&id, &mut spec);
        self.rank.awaited.lock().insert(id.clone(), sender);
        let queued = QueuedRequest { id: id.clone(), spec, local: true };
        self.decide(|rank, state, now| {
            state.controller.start_now(queued, now).unwrap_or_else(|running| {
                let text = format!("start does nothing while capture {running} is running");
                rank.context.log.error(text);
                rank.awaited.lock().remove(&id);
                Vec::new()
            })
        });
        Some((id, receiver))
    }

    /// Ends the capture `id`, if it still runs.
    pub fn end_block(&mut self, id: &Id, raised: Option<&str>) {
        if let Some((active, raised)) =
            self.active.as_ref().filter(|it| it.part.receipt.id == *id).zip(raised)
        {
            active.capture().end_early(Outcome::Truncated, format!("the block raised {raised}"));
        }
        self.decide(|_, state, _| state.controller.conclude(id).into_iter().collect());
    }

    /// Does what cannot wait for the next boundary: one that was deferred, the end of a profile
    /// that takes too much memory, and all that goes by the clock in a job that has stopped stepping.
    pub fn poll_capture(&mut self) {
        let is_jobs_thread = !host::is_own_thread();
        if self.deferred.is_some() && is_jobs_thread {
            return self.drive_captures();
        }
        let (is_past_grace, must_end) = self.context.update(|state| {
            let now = self.context.now(state, self.step);
            let is_past_grace =
                state.memory_budget.as_ref().is_some_and(|it| it.1.is_past_grace(now.time));
            (is_past_grace, state.controller.stop_reason(now).is_some())
        });
        let is_profile = self.active.as_ref().is_some_and(Active::is_profile);
        if self.context.is_preempted() {
            // Hooks can be silenced from any thread, and what they leave behind no longer matters.
            self.active
                .iter_mut()
                .filter(|_| !is_profile)
                .for_each(|it| it.traits.thread_bound = false);
        } else if !(is_past_grace && is_profile
            || self.context.in_step() > self.context.stall_time())
        {
            return;
        }
        if let Some(active) = &mut self.active
            && !active.is_drivable()
        {
            if is_profile && must_end {
                self.context.runtime.interrupt(active.owner.0.as_raw_nonzero().get());
            }
        } else if !is_jobs_thread || is_profile && self.context.runtime.defer().is_none() {
            self.is_mid_step = true;
            self.decide(|_, state, now| state.controller.stalled(now));
            self.is_mid_step = false;
        }
    }

    /// Ends all that is open, and takes no more requests.
    pub fn close(mut self) -> Arc<Rank> {
        self.context.find_placement();
        if self.deferred.is_some() {
            self.drive_captures();
        }
        self.rank.services.each(|service| service.stop());
        self.decide(|rank, state, now| {
            rank.catch_up(state, now.step + 1);
            rank.context.closing.store(true, Release);
            state.calls.clear();
            state.controller.exit(now.step)
        });
        self.rank.services.pause.close();
        self.rank
    }

    fn decide(&mut self, decide: impl FnOnce(&Rank, &mut RankState, Now) -> Vec<Action>) {
        let actions = self.context.update(|state| {
            let now = Now { skipped: self.skipped, ..self.context.now(state, self.step) };
            let actions = decide(&self.rank, state, now);
            for action in &actions {
                if let Action::Prepare(queued) | Action::HandOver { next: queued, .. } = action {
                    state.receipts.add(&queued.id, Some(queued.clone()));
                }
            }
            self.rank.send_dismissals(state, actions)
        });
        let starts = actions.iter().any(|action| matches!(action, Action::Start(_)));
        if let Err(stop_reason) = actions.into_iter().try_for_each(|action| self.perform(action)) {
            self.abort(stop_reason);
        }
        if starts {
            self.overlap.note_start();
        }
    }

    fn abort(&mut self, stop_reason: StopReason) {
        // A fault outranks whatever the capture was about to end for.
        if let Some(Action::Stop { lockstep, .. }) =
            self.context.update(|state| state.controller.abort(stop_reason.clone()))
        {
            self.stop(lockstep, Some(stop_reason));
        }
    }

    fn perform(&mut self, action: Action) -> Result<(), StopReason> {
        match (action, &mut self.active) {
            (Action::Prepare(queued), _) => {
                let options = self.context.update(|state| {
                    state.controller.profiler_options(&queued, self.context.now(state, self.step))
                });
                let active = self.active.insert(Active::new(queued, options, &self.rank));
                active.prepare(self.is_mid_step)?;
                self.begin_checking_limits();
            }
            (Action::Start(step) | Action::Step(step), Some(active)) => {
                let could_hand_over = active.can_hand_over();
                active.record(step)?;
                if active.can_hand_over() && !could_hand_over {
                    self.context.state.lock().controller.share_profiler(active.capture().options);
                }
            }
            (Action::HandOver { lockstep, next }, Some(active)) => {
                active.hand_over(lockstep, next, self.step)?;
                self.begin_checking_limits();
            }
            (Action::Stop { lockstep, stop_reason }, _) => self.stop(lockstep, stop_reason),
            (Action::Dismiss(..), _) | (_, None) => {}
        }
        Ok(())
    }

    fn begin_checking_limits(&self) {
        let (context, Some(active)) = (&self.context, &self.active) else { return };
        let (capture, traits) = (active.capture().clone(), &active.traits);
        context.log.info(format!("capture {} starts in step {}", capture.id(), self.step));
        let holds_job = active.is_profile() && traits.thread_bound && !traits.is_shared;
        let timeout = holds_job.then(|| context.backend.collective_timeout()).flatten();
        // A profiler that was handed over still holds all that it has recorded.
        let is_handed_over = context.state.lock().memory_budget.take().is_some();
        let earlier = context.state.lock().resident_before_capture.filter(|_| is_handed_over);
        if let Some(resident) = earlier.or_else(memory::resident) {
            let request = &capture.spec().request;
            let budget = MemoryBudget::new(request, traits.memory_factor, timeout, resident);
            let mut state = context.state.lock();
            state.memory_budget = Some((capture, budget));
            state.resident_before_capture = Some(resident);
        }
        // The message loop may be in an idle rank's long sleep.
        context.segment().wake_all();
    }

    /// Only a profiler that belongs to one thread can be out of reach when its limit is met.
    fn refusal_of(&self, active: &Active) -> Option<StopReason> {
        let recorded = active.capture().recording_bound().filter(|_| active.traits.thread_bound)?;
        let usage =
            Usage { resident: memory::resident()?, recorded: Some(recorded), available: None };
        self.context.state.lock().memory_budget.as_ref()?.1.refusal(usage)
    }

    fn stop(&mut self, lockstep: bool, stop_reason: Option<StopReason>) {
        let Some(mut active) = self.active.take() else { return };
        self.stopped_in = Some(self.step);
        let (refusal, flags) = (self.refusal_of(&active), &active.first_capture().state);
        flags.is_too_large.store(refusal.is_some(), Relaxed);
        flags.ends_within_step.store(self.is_mid_step, Relaxed);
        if self.is_mid_step {
            active.capture().warn(format!("it ended in the middle of step {}", self.step));
        }
        active.stop(lockstep, refusal.or(stop_reason));
        let receipts: Vec<_> = active.parts().map(|part| part.receipt.clone()).collect();
        self.context.update(|state| {
            state.memory_budget = None;
            receipts.iter().for_each(|it| state.receipts.finish(it, active.began.elapsed()));
        });
        if let Err(error) = host::spawn("dyn-prof-finish", move || active.finish()) {
            for mut receipt in receipts {
                let reason = format!("cannot start a thread to finish it: {error}");
                receipt.downgrade(Outcome::Failed, reason);
                self.context.send_io(IoWork::Answer(Box::new(receipt)));
            }
        }
    }
}
