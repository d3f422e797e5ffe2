//! A capture while it holds the job: the probe's calls, with their faults contained.

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::request;
use dyn_prof_protocol::status::{median, millis};
use rustix::thread::{Pid, gettid};

use super::Rank;
use crate::backend::{Error, Interrupted, Probe, ProbeTraits};
use crate::capture::Capture;
use crate::context::{RankContext, was_cut_off};
use crate::controller::{ProfilerOptions, QueuedRequest, StopReason};
use crate::markers::MarkerRecording;
use crate::tasks::{self, Task};

/// How long a start waits for the last profile to be finished. That is enough for a short one.
const PROFILER_WAIT: Duration = Duration::from_millis(100);

pub struct Active {
    pub rank: Arc<Rank>,
    pub part: Part,
    /// The captures that have handed the probe over. The first one made it.
    pub earlier: Vec<Part>,
    pub probe: Option<Box<dyn Probe>>,
    pub traits: ProbeTraits,
    /// The thread that prepared the probe, and when it last came by.
    pub owner: (Pid, Instant),
    pub began: Instant,
    /// The process's profiler is busy until this is dropped.
    pub holds_profiler: Option<mpsc::Sender<()>>,
    phase: Phase,
    /// The steps that passed while the profiler was not free.
    missed: Option<RangeInclusive<u64>>,
}

/// What one capture has of its own.
pub struct Part {
    pub capture: Capture,
    pub receipt: Receipt,
    pub markers: Option<MarkerRecording>,
    pub task: Box<dyn Task>,
}

/// How far the probe has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Made,
    Prepared,
    Recording(u64),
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
            holds_profiler: None,
        }
    }

    pub fn capture(&self) -> &Capture {
        &self.part.capture
    }

    /// The only capture that the probe knows.
    pub fn first_capture(&self) -> &Capture {
        &self.earlier.first().unwrap_or(&self.part).capture
    }

    pub fn is_profile(&self) -> bool {
        self.part.receipt.task == request::TaskKind::Profile
    }

    pub fn is_recording(&self) -> bool {
        matches!(self.phase, Phase::Recording(_))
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
        let npu_only = self.capture().spec().request.npu_only_options();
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
        let frees_within = |wait| {
            let profiler = self.rank.profiler.lock();
            profiler
                .as_ref()
                .is_none_or(|it| it.recv_timeout(wait) != Err(RecvTimeoutError::Timeout))
        };
        let mut is_free = !self.is_profile() || frees_within(Duration::ZERO);
        if !is_free && !wait.is_zero() {
            // Through the backend, since finishing may need a lock of the runtime's.
            let _ = self.rank.context.runtime.wait(&mut || {
                is_free = frees_within(wait);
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
            markers.switch_on(self.part.capture.queued.clone());
            self.part.task.start(&self.rank.context, &self.part.capture);
        }
        markers.begin_step(step);
        Ok(())
    }

    fn advance_probe(&mut self, step: u64) -> Result<(), StopReason> {
        self.inherited_stop_reason().map_or(Ok(()), Err)?;
        let is_between_captures = !self.rank.context.markers.is_on();
        match (std::mem::replace(&mut self.phase, Phase::Recording(step)), &mut self.probe) {
            (Phase::Recording(last), _) if last == step && is_between_captures => Ok(()),
            (Phase::Recording(_), Some(probe)) => contained("step", || probe.step(step)),
            _ => self.call("start", |probe| probe.start(step)),
        }
    }

    /// What the probe has reported since it was handed over.
    fn inherited_stop_reason(&self) -> Option<StopReason> {
        self.earlier.first()?.capture.state.stop_reason.lock().take()
    }

    /// Ends the capture before `step`, and lets the probe run on for `next`.
    pub fn hand_over(
        &mut self,
        lockstep: bool,
        next: Arc<QueuedRequest>,
        step: u64,
    ) -> Result<(), StopReason> {
        self.end_part(lockstep, true);
        let next = new_part(next, self.capture().options, &self.rank.context);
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

    /// Goes on without the probe, which cannot be reached in a process that is about to die.
    pub fn abandon_probe(&mut self) {
        // Even to drop it may take the GIL.
        std::mem::forget(self.probe.take());
        self.traits =
            ProbeTraits { name: std::mem::take(&mut self.traits.name), ..ProbeTraits::default() };
        if self.is_profile() {
            self.first_capture().warn(
                "the trace holds only steps, markers and samples: the job's thread stayed in a call where the profiler could not be stopped",
            );
        }
    }

    /// Drops a probe that records nothing. Returns the request.
    pub fn discard(mut self) -> Arc<QueuedRequest> {
        self.end_part(true, false);
        self.part.capture.queued.clone()
    }

    /// Stops the probe. The rest is for another thread to [`finish`](Self::finish).
    pub fn stop(&mut self, lockstep: bool, stop_reason: Option<StopReason>) {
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
            self.part.receipt.downgrade(outcome, reason);
        }
        if self.traits.is_shared && self.phase != Phase::Made {
            let (holder, released) = mpsc::channel();
            (self.holds_profiler, *self.rank.profiler.lock()) = (Some(holder), Some(released));
        }
    }

    fn end_part(&mut self, lockstep: bool, ends_step: bool) {
        let (RankContext { markers, member, .. }, part) = (&*self.rank.context, &mut self.part);
        if ends_step {
            markers.end_step();
        }
        part.markers = markers.switch_off();
        part.task.stop();
        part.receipt.lockstep = lockstep && !was_cut_off(member, &part.capture.queued);
        part.receipt.step_ms_during =
            part.markers.as_ref().and_then(|it| median(it.step_times())).map(millis);
        if let Some(missed) = self.missed.take() {
            let outcome = if part.markers.is_some() { Outcome::Truncated } else { Outcome::Missed };
            let (first, last) = missed.into_inner();
            part.receipt.downgrade(outcome, format!(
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

fn new_part(
    queued: Arc<QueuedRequest>,
    options: ProfilerOptions,
    context: &Arc<RankContext>,
) -> Part {
    let rank = context.placement().rank;
    let mut receipt = Receipt::new(queued.id.clone(), &queued.spec, rank);
    receipt.step_ms_before = context.member.step_time().map(millis);
    let capture = Capture {
        promised_path: queued.spec.trace_paths.get(&context.member.token()).cloned(),
        queued,
        options,
        rank,
        control: context.control.clone(),
        workdir: context.workdir.clone(),
        handle: Arc::<RankContext>::downgrade(context),
        state: Arc::default(),
    };
    Part { capture, task: tasks::new(receipt.task), receipt, markers: None }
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

/// Calls a backend, and turns whatever goes wrong into the capture's outcome.
pub fn contained<T>(phase: &str, call: impl FnOnce() -> Result<T, Error>) -> Result<T, StopReason> {
    let failed = |why: &dyn std::fmt::Display| {
        StopReason(Outcome::Failed, format!("the backend could not {phase}: {why}"))
    };
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) if error.is::<Interrupted>() => {
            Err(StopReason(Outcome::Truncated, error.to_string()))
        }
        Ok(Err(error)) => Err(failed(&error)),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            Err(failed(&format_args!("it panicked: {}", text.unwrap_or("no message"))))
        }
    }
}
