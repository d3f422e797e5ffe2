//! A capture once it no longer holds the job: export, check, results and receipt.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use dyn_prof_protocol::receipt::{Outcome, Receipt};

use super::Rank;
use super::profiler::Reservation;
use crate::backend::{Error, Interrupted, Probe, ProbeTraits};
use crate::capture::{Capture, Scratch};
use crate::context::Context;
use crate::controller::StopReason;
use crate::markers::MarkerRecording;
use crate::memory;
use crate::tasks::{ProbeOutput, Task};

/// A probe that has stopped, and the captures that it recorded: one, unless it was handed over.
pub struct Delivery {
    /// How long the probe ran, which the time to finish follows.
    pub took: Duration,
    pub(super) parts: Vec<Part>,
    pub(super) probe: Option<Box<dyn Probe>>,
    pub(super) traits: ProbeTraits,
    pub(super) profiler: Option<Reservation>,
}

/// What one capture has of its own.
pub(super) struct Part {
    pub capture: Capture,
    pub receipt: Receipt,
    pub recording: Option<MarkerRecording>,
    pub task: Box<dyn Task>,
}

impl Delivery {
    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.parts.iter().map(|part| &part.receipt)
    }

    /// Does all the rest, for as long as that takes.
    pub fn run(mut self, rank: &Rank) {
        let Some(capture) = self.parts.first().map(|part| part.capture.clone()) else { return };
        if let Err(StopReason(_, reason)) = self.finish_probe() {
            self.parts.iter_mut().for_each(|it| it.receipt.fall_short(Outcome::Failed, &reason));
        }
        drop(self.profiler.take());
        if capture.has_scratch() {
            memory::release_freed();
        }
        let raw_trace = capture.written(Scratch::trace_path);
        for receipt in self.receipts() {
            rank.context.update(|state| state.receipts.exported(&receipt.id, raw_trace.clone()));
        }

        let warnings = capture.warnings();
        let output = ProbeOutput { capture, traits: self.traits, is_shared: self.parts.len() > 1 };
        for part in &mut self.parts {
            warnings.iter().for_each(|warning| part.capture.warn(warning));
            part.write_results(&rank.context, &output);
        }
        for Part { capture, mut receipt, .. } in self.parts {
            capture.close(&mut receipt);
            rank.answer(receipt);
        }
    }

    fn finish_probe(&mut self) -> Result<(), StopReason> {
        let Some(mut probe) = self.probe.take() else { return Ok(()) };
        let is_wanted = self.parts.iter().any(Part::has_results);
        let finished = contained("finish", || if is_wanted { probe.finish() } else { Ok(()) });
        let closed = contained("close", || probe.close());
        let dropped = contained("close", || {
            drop(probe);
            Ok(())
        });
        finished.and(closed).and(dropped)
    }
}

impl Part {
    fn has_results(&self) -> bool {
        self.recording.is_some() && self.receipt.outcome != Outcome::Failed
    }

    fn write_results(&mut self, context: &Context, output: &ProbeOutput) {
        self.capture.finalize(&mut self.receipt);
        if self.has_results()
            && let Some(recording) = self.recording.take()
            && let Err(error) = self.task.write_results(
                context,
                &self.capture,
                output,
                recording,
                &mut self.receipt,
            )
        {
            self.receipt.fall_short(Outcome::Failed, error.to_string());
        }
    }
}

/// Calls a backend, and turns whatever goes wrong into the capture's outcome.
pub(super) fn contained<T>(
    phase: &str,
    call: impl FnOnce() -> Result<T, Error>,
) -> Result<T, StopReason> {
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
