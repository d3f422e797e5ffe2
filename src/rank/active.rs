//! A capture while it holds the job: the probe's calls, with their faults contained.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::status::{median, millis};
use rustix::thread::{Pid, gettid};

use super::Rank;
use super::delivery::{Delivery, Part, contained};
use crate::backend::{Error, Probe, ProbeTraits};
use crate::capture::Capture;
use crate::context::Context;
use crate::controller::{LAG, ProfilerOptions, QueuedRequest, StopReason};
use crate::tasks;

/// How long a start waits for the last profile to be finished. That is enough for a short one.
const PROFILER_WAIT: Duration = Duration::from_millis(100);

pub struct Active {
    rank: Arc<Rank>,
    part: Part,
    /// The captures that have handed the probe over. The first one made it.
    earlier: Vec<Part>,
    probe: Option<Box<dyn Probe>>,
    traits: ProbeTraits,
    phase: Phase,
    /// The steps that passed while the profiler was not free.
    missed: Option<RangeInclusive<u64>>,
    /// The thread that prepared the probe, and when it last came by.
    owner: (Pid, Instant),
    began: Instant,
}

/// How far the probe has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Made,
    Prepared,
    MarkerRecording(u64),
}

impl Active {
    pub fn new(queued: Arc<QueuedRequest>, options: ProfilerOptions, rank: &Arc<Rank>) -> Self {
        Self {
            part: new_part(queued, options, &rank.context),
            rank: rank.clone(),
            earlier: Vec::new(),
            probe: None,
            traits: ProbeTraits::default(),
            phase: Phase::Made,
            missed: None,
            owner: (gettid(), Instant::now()),
            began: Instant::now(),
        }
    }

    pub fn queued(&self) -> &QueuedRequest {
        self.part.capture.queued()
    }

    pub fn capture(&self) -> &Capture {
        &self.part.capture
    }

    pub fn traits(&self) -> &ProbeTraits {
        &self.traits
    }

    pub fn is_profile(&self) -> bool {
        tasks::uses_profiler(self.part.receipt.task)
    }

    pub fn is_recording(&self) -> bool {
        matches!(self.phase, Phase::MarkerRecording(_))
    }

    /// Whether the next profile could take the probe over as it runs.
    pub fn can_hand_over(&self) -> bool {
        self.traits.is_shared && self.traits.labels_steps && self.is_recording()
    }

    /// Makes and prepares the probe. `in_step` says that this is not the job's own thread.
    pub fn prepare(&mut self, in_step: bool) -> Result<(), StopReason> {
        let capture = self.capture();
        let (probe, traits) = guarded(capture, "start", || {
            let probe = self.part.task.probe(&self.rank.context, capture)?;
            let traits = probe.traits();
            Ok((probe, traits))
        })?;
        self.traits = traits;
        self.name_backend();
        if in_step && self.traits.thread_bound {
            let reason =
                "the job is not stepping, and this profiler can only start on the job's own thread";
            return Err(StopReason(Outcome::Failed, reason.to_owned()));
        }
        self.probe = Some(probe);
        self.prepare_if_free(PROFILER_WAIT)
    }

    fn name_backend(&mut self) {
        self.part.receipt.backend = Some(self.traits.name.clone());
        let npu_only = self.queued().spec.request.npu_only_options();
        if !npu_only.is_empty() && self.traits.name != "torch_npu" {
            self.capture().warn(format!(
                "experimental_config is for torch_npu, so these are ignored: {}",
                npu_only.join(", ")
            ));
        }
    }

    fn prepare_if_free(&mut self, wait: Duration) -> Result<(), StopReason> {
        if self.phase != Phase::Made {
            return Ok(());
        }
        let began = Instant::now();
        let profiler = &self.rank.profiler;
        let mut is_free = !self.is_profile() || profiler.wait_until_free(Duration::ZERO);
        if !is_free && !wait.is_zero() {
            // Through the backend, since finishing may need a lock of the runtime's.
            let _ = self.rank.context.runtime.wait(&mut || {
                is_free = profiler.wait_until_free(wait);
                false
            });
        }
        self.capture().add_stall(began.elapsed());
        if !is_free {
            return Ok(());
        }
        (self.phase, self.owner.0) = (Phase::Prepared, gettid());
        self.call("prepare", |probe| probe.prepare())
    }

    /// Records `step`, which begins.
    pub fn record(&mut self, step: u64) -> Result<(), StopReason> {
        self.prepare_if_free(Duration::ZERO)?;
        if self.phase == Phase::Made {
            self.missed = Some(self.missed.as_ref().map_or(step, |it| *it.start())..=step);
            return Ok(());
        }
        let markers = self.rank.context.markers;
        markers.end_step();
        self.advance_probe(step)?;
        if !markers.is_on() {
            markers.switch_on(self.part.capture.queued().clone());
            self.part.task.start(&self.rank.context, &self.part.capture);
        }
        markers.begin_step(step);
        Ok(())
    }

    fn advance_probe(&mut self, step: u64) -> Result<(), StopReason> {
        self.inherited_stop_reason().map_or(Ok(()), Err)?;
        let is_between_captures = !self.rank.context.markers.is_on();
        match (std::mem::replace(&mut self.phase, Phase::MarkerRecording(step)), &mut self.probe) {
            (Phase::MarkerRecording(last), _) if last == step && is_between_captures => Ok(()),
            (Phase::MarkerRecording(_), Some(probe)) => contained("step", || probe.step(step)),
            _ => self.call("start", |probe| probe.start(step)),
        }
    }

    /// What the probe has reported since it was handed over, to the only capture that it knows.
    fn inherited_stop_reason(&self) -> Option<StopReason> {
        self.earlier.first()?.capture.take_stop_reason()
    }

    /// Ends the capture before `step`, and lets the probe run on for `next`.
    pub fn hand_over(
        &mut self,
        lockstep: bool,
        next: Arc<QueuedRequest>,
        step: u64,
    ) -> Result<(), StopReason> {
        self.end_part(lockstep, true);
        let next = new_part(next, self.capture().options(), &self.rank.context);
        let last = self.capture().clone();
        next.capture.bound_recording(move || last.recording_bound().unwrap_or(u64::MAX));
        self.earlier.push(std::mem::replace(&mut self.part, next));
        self.name_backend();
        self.advance_probe(step)
    }

    /// Whether this thread may call the probe.
    pub fn is_drivable(&mut self) -> bool {
        let is_owner = self.owner.0 == gettid();
        if is_owner {
            self.owner.1 = Instant::now();
        }
        is_owner || !self.traits.thread_bound || self.phase == Phase::Made
    }

    /// Lets any thread call the probe.
    pub fn unbind(&mut self) {
        self.traits.thread_bound = false;
    }

    /// Goes on without the probe, which cannot be reached in a process that is about to die.
    pub fn abandon_probe(&mut self) {
        // Even to drop it may take the GIL.
        std::mem::forget(self.probe.take());
        self.traits =
            ProbeTraits { name: std::mem::take(&mut self.traits.name), ..ProbeTraits::default() };
        if self.is_profile() {
            let first = self.earlier.first().unwrap_or(&self.part);
            first.capture.warn(
                "the trace holds only steps, markers and samples: the job's thread stayed in a call where the profiler could not be stopped",
            );
        }
    }

    /// The thread that prepared the probe.
    pub fn owner(&self) -> Pid {
        self.owner.0
    }

    /// Notes that a step was ended by a thread that may not call the probe.
    pub fn note_foreign_step(&self) {
        self.capture().warn(
            "step was called from several threads, and this profiler follows only the one that started it, so some labels cover more than one step",
        );
    }

    /// Whether the thread that must stop the probe seems not to be coming back.
    pub fn is_orphaned(&self) -> bool {
        self.owner.1.elapsed() > LAG.1
    }

    /// Lets the probe know that its stop comes in the middle of a step.
    pub fn end_within_step(&self) {
        let first = self.earlier.first().unwrap_or(&self.part);
        first.capture.mark_ends_within_step();
    }

    /// Lets the probe know that its recording must be dropped as it is.
    pub fn mark_too_large(&self) {
        let first = self.earlier.first().unwrap_or(&self.part);
        first.capture.mark_too_large();
    }

    /// Drops a probe that records nothing. Returns the request.
    pub fn discard(mut self) -> Arc<QueuedRequest> {
        self.end_part(true, false);
        self.part.capture.queued().clone()
    }

    /// Stops the probe, and returns the rest of the work for another thread.
    pub fn stop(mut self, lockstep: bool, stop_reason: Option<StopReason>) -> Delivery {
        let failed = matches!(stop_reason, Some(StopReason(Outcome::Failed, _)));
        self.end_part(lockstep, !failed);
        let stopped = if self.is_drivable() {
            self.call("stop", |probe| probe.stop())
        } else {
            let reason = "the thread that started the profiler did not come back to stop it; call start, step and shutdown from one thread";
            Err(StopReason(Outcome::Failed, reason.to_owned()))
        };
        let stop_reasons = [stop_reason, self.inherited_stop_reason(), stopped.err()];
        for StopReason(outcome, reason) in stop_reasons.into_iter().flatten() {
            self.part.receipt.fall_short(outcome, reason);
        }
        let is_in_use = self.traits.is_shared && self.phase != Phase::Made;
        self.earlier.push(self.part);
        Delivery {
            took: self.began.elapsed(),
            parts: self.earlier,
            probe: self.probe,
            traits: self.traits,
            profiler: is_in_use.then(|| self.rank.profiler.reserve()),
        }
    }

    fn end_part(&mut self, lockstep: bool, ends_step: bool) {
        let (markers, part) = (self.rank.context.markers, &mut self.part);
        if ends_step {
            markers.end_step();
        }
        part.recording = markers.switch_off();
        part.task.stop();
        part.receipt.lockstep = lockstep;
        part.receipt.step_ms_during =
            part.recording.as_ref().and_then(|it| median(it.step_times())).map(millis);
        if let Some(missed) = self.missed.take() {
            let outcome =
                if part.recording.is_some() { Outcome::Truncated } else { Outcome::Missed };
            let (first, last) = missed.into_inner();
            part.receipt.fall_short(outcome, format!(
                "it missed the steps from {first} to {last}, as the last profile was still being finished; leave more steps between them, or ask for both at once with the same activities and export"
            ));
        }
    }

    fn call(
        &mut self,
        phase: &str,
        call: impl FnOnce(&mut dyn Probe) -> Result<(), Error>,
    ) -> Result<(), StopReason> {
        let probe = self.probe.as_deref_mut();
        probe.map_or(Ok(()), |probe| guarded(&self.part.capture, phase, || call(probe)))
    }
}

fn new_part(queued: Arc<QueuedRequest>, options: ProfilerOptions, context: &Arc<Context>) -> Part {
    let (rank, token) = (context.placement().rank, context.member.token());
    let mut receipt = Receipt::new(queued.id.clone(), &queued.spec, rank);
    receipt.step_ms_before = context.member.step_time().map(millis);
    let capture = Capture::new(queued, options, rank, token, Arc::<Context>::downgrade(context));
    Part { capture, task: tasks::new(receipt.task), receipt, recording: None }
}

/// [`contained`], for a call whose time counts as a stall.
fn guarded<T>(
    capture: &Capture,
    phase: &str,
    call: impl FnOnce() -> Result<T, Error>,
) -> Result<T, StopReason> {
    let started = Instant::now();
    let result = contained(phase, call);
    capture.add_stall(started.elapsed());
    result
}
