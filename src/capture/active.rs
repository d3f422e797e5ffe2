//! A capture while it holds the job: the probe's calls, with their faults contained.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use dyn_prof_monitor::receipt::{Outcome, Receipt};
use dyn_prof_monitor::request::Task;
use dyn_prof_monitor::status::{median, millis};
use rustix::thread::{Pid, gettid};

use super::Capture;
use super::delivery::Delivery;
use crate::backend::Interrupted;
use crate::controller::{Ask, LAG, Shortfall};
use crate::job::Job;
use crate::mstx::Recorder;
use crate::{Error, Manner, Probe};

pub struct Active {
    capture: Capture,
    receipt: Receipt,
    probe: Option<Box<dyn Probe>>,
    manner: Manner,
    recorder: &'static Recorder,
    /// The thread that prepared the probe, and when it last came by.
    owner: (Pid, Instant),
    began: Instant,
}

impl Active {
    pub fn new(ask: Arc<Ask>, job: &Arc<Job>) -> Self {
        let rank = job.placement().rank;
        let mut receipt = Receipt::new(ask.id.clone(), &ask.order, rank);
        receipt.step_ms_before = job.member.step_time().map(millis);
        Self {
            capture: Capture::new(ask, rank, job),
            receipt,
            probe: None,
            manner: Manner::default(),
            recorder: &job.process.recorder,
            owner: (gettid(), Instant::now()),
            began: Instant::now(),
        }
    }

    pub fn ask(&self) -> &Ask {
        &self.capture.0.ask
    }

    pub fn capture(&self) -> &Capture {
        &self.capture
    }

    pub fn manner(&self) -> &Manner {
        &self.manner
    }

    /// Makes and prepares the probe. `in_step` says that this is not the job's own thread.
    pub fn prepare(&mut self, job: &Job, in_step: bool) -> Result<(), Shortfall> {
        let capture = self.capture.clone();
        let (probe, manner) = guarded(&capture, "start", || {
            let probe = match capture.order().request.task {
                Task::Profile => job.backend.probe(&capture)?,
                _ => job.backend.tensor_probe(&capture)?,
            };
            let manner = probe.manner();
            Ok((probe, manner))
        })?;
        self.receipt.backend = Some(manner.name.clone());
        self.manner = manner;
        let npu_only = capture.0.ask.order.request.npu_only_options();
        if !npu_only.is_empty() && self.manner.name != "torch_npu" {
            capture.warn(format!(
                "experimental_config is for torch_npu, so these are ignored: {}",
                npu_only.join(", ")
            ));
        }
        if in_step && self.manner.thread_bound {
            let reason =
                "the job is not stepping, and this profiler can only start on the job's own thread";
            return Err(Shortfall(Outcome::Failed, reason.to_owned()));
        }
        self.probe = Some(probe);
        self.call("prepare", |probe| probe.prepare())
    }

    pub fn start(&mut self, step: u64) -> Result<(), Shortfall> {
        self.call("start", |probe| probe.start(step))?;
        self.recorder.switch_on(self.capture.0.ask.clone());
        self.recorder.begin_step(step);
        Ok(())
    }

    pub fn step(&mut self, step: u64) -> Result<(), Shortfall> {
        self.recorder.end_step();
        if let Some(probe) = &mut self.probe {
            contained("step", || probe.step(step))?;
        }
        self.recorder.begin_step(step);
        Ok(())
    }

    /// Whether this thread may call the probe.
    pub fn is_drivable(&mut self) -> bool {
        let is_owner = self.owner.0 == gettid();
        if is_owner {
            self.owner.1 = Instant::now();
        }
        is_owner || !self.manner.thread_bound
    }

    /// Notes that a step was ended by a thread that may not call the probe.
    pub fn note_foreign_step(&self) {
        self.capture.warn(
            "step was called from several threads, and this profiler follows only the one that started it, so some labels cover more than one step",
        );
    }

    /// Whether the thread that must stop the probe seems not to be coming back.
    pub fn is_orphaned(&self) -> bool {
        self.owner.1.elapsed() > LAG.1
    }

    /// Stops the probe, and returns the rest of the work for another thread.
    pub fn stop(mut self, lockstep: bool, shortfall: Option<Shortfall>) -> Delivery {
        let failed = matches!(shortfall, Some(Shortfall(Outcome::Failed, _)));
        if !failed {
            self.recorder.end_step();
        }
        let recording = self.recorder.switch_off();
        let stopped = if self.is_drivable() {
            self.call("stop", |probe| probe.stop())
        } else {
            let reason = "the thread that started the profiler did not come back to stop it; call start, step and shutdown from one thread";
            Err(Shortfall(Outcome::Failed, reason.to_owned()))
        };
        for Shortfall(outcome, reason) in shortfall.into_iter().chain(stopped.err()) {
            self.receipt.fall_short(outcome, reason);
        }
        self.receipt.lockstep = lockstep;
        self.receipt.step_ms_during =
            recording.as_ref().and_then(|it| median(it.step_times())).map(millis);
        Delivery {
            took: self.began.elapsed(),
            capture: self.capture,
            receipt: self.receipt,
            probe: self.probe,
            manner: self.manner,
            recording,
        }
    }

    fn call(
        &mut self,
        phase: &str,
        call: impl FnOnce(&mut dyn Probe) -> Result<(), Error>,
    ) -> Result<(), Shortfall> {
        let probe = self.probe.as_deref_mut();
        probe.map_or(Ok(()), |probe| guarded(&self.capture, phase, || call(probe)))
    }
}

/// [`contained`], for a call whose time counts as a stall.
fn guarded<T>(
    capture: &Capture,
    phase: &str,
    call: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Shortfall> {
    let started = Instant::now();
    let result = contained(phase, call);
    capture.add_stall(started.elapsed());
    result
}

/// Calls a backend, and turns whatever goes wrong into the capture's outcome.
pub(super) fn contained<T>(
    phase: &str,
    call: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Shortfall> {
    let failed = |why: &dyn std::fmt::Display| {
        Shortfall(Outcome::Failed, format!("the backend could not {phase}: {why}"))
    };
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) if error.is::<Interrupted>() => {
            Err(Shortfall(Outcome::Truncated, error.to_string()))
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
