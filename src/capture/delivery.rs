//! A capture once it no longer holds the job: export, check, results and receipt.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use dyn_prof_analysis::trace::{self, Additions, Codec, Sealed, Span};
use dyn_prof_monitor::control::result_names;
use dyn_prof_monitor::quota;
use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::request::{Compression, Task};
use dyn_prof_protocol::status::millis;

use super::active::contained;
use super::profiler::Reservation;
use super::sampler::Sampler;
use super::scratch::Scratch;
use super::{Capture, analyse, attachments, keep_raw_trace};
use crate::controller::StopReason;
use crate::job::Job;
use crate::memory::{self, MIB};
use crate::mstx::Recording;
use crate::{Error, ProbeTraits, Probe};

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
    pub recording: Option<Recording>,
    pub sampler: Option<Sampler>,
}

/// What a probe has left for the captures that it recorded.
struct Output {
    /// The capture that the probe was made for, whose scratch space holds its files.
    capture: Capture,
    traits: ProbeTraits,
    is_shared: bool,
}

impl Delivery {
    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.parts.iter().map(|part| &part.receipt)
    }

    /// Does all the rest, for as long as that takes.
    pub fn run(mut self, job: &Job) {
        let Some(capture) = self.parts.first().map(|part| part.capture.clone()) else { return };
        if let Err(StopReason(_, reason)) = self.finish_probe() {
            self.parts.iter_mut().for_each(|it| it.receipt.fall_short(Outcome::Failed, &reason));
        }
        drop(self.profiler.take());
        if capture.0.scratch.lock().is_some() {
            memory::release_freed();
        }
        let raw_trace = capture.written(Scratch::trace_path);
        self.receipts().for_each(|receipt| job.exported(&receipt.id, raw_trace.clone()));

        let warnings = capture.0.warnings.lock().clone();
        let output = Output { capture, traits: self.traits, is_shared: self.parts.len() > 1 };
        for part in &mut self.parts {
            warnings.iter().for_each(|warning| part.capture.warn(warning));
            part.write_results(job, &output);
        }
        for Part { capture: Capture(shared), mut receipt, .. } in self.parts {
            drop(shared.scratch.lock().take());
            // Hooks that are never removed may keep the capture itself.
            drop(std::mem::take(&mut *shared.destination.lock()));
            receipt.warnings.append(&mut shared.warnings.lock());
            receipt.stall_ms = millis(*shared.stall.lock());
            job.answer(receipt);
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

    fn write_results(&mut self, job: &Job, output: &Output) {
        self.conclude();
        if self.has_results()
            && self.receipt.task == Task::Profile
            && let Some(recording) = self.recording.take()
            && let Err(error) = self.write_trace(job, output, recording)
        {
            self.receipt.fall_short(Outcome::Failed, error.to_string());
        }
    }

    /// The probe's trace, or those `steps` of it if other captures share it.
    fn raw_trace(&self, output: &Output, steps: &[u64]) -> Result<Option<PathBuf>, Error> {
        let whole = output.capture.written(Scratch::trace_path);
        let ends = steps.iter().min().zip(steps.iter().max()).filter(|_| output.is_shared);
        let (Some(whole), Some((&first, &last))) = (&whole, ends) else { return Ok(whole) };
        let own = self.capture.in_scratch(Scratch::slice_path)?;
        trace::slice(File::open(whole)?, first..=last, Codec::Plain, File::create(&own)?)?;
        Ok(Some(own))
    }

    /// The events of its samples, and the names of their tracks.
    fn sampled_spans(&mut self) -> (Vec<Span>, Vec<(u64, String)>) {
        match self.sampler.take().map(Sampler::into_samples) {
            Some(Ok(samples)) => {
                self.receipt.warnings.extend(samples.warning());
                return samples.into_spans();
            }
            Some(Err(error)) => self.capture.warn(format!("with_stack recorded nothing: {error}")),
            None => {}
        }
        Default::default()
    }

    /// Takes in what a task's own threads have to say.
    fn conclude(&mut self) {
        let shared = &self.capture.0;
        let finalizer = shared.finalizer.lock().take();
        if let Some(finalizer) = finalizer {
            finalizer(&mut self.receipt);
        }
        if let Some(StopReason(outcome, reason)) = shared.stop_reason.lock().take()
            && self.receipt.reason.as_ref() != Some(&reason)
        {
            self.receipt.fall_short(outcome, reason);
        }
    }

    fn write_trace(
        &mut self,
        job: &Job,
        output: &Output,
        recording: Recording,
    ) -> Result<(), Error> {
        let queued = self.capture.0.queued.clone();
        let request = &queued.spec.request;
        let promised = recording.steps();
        let (mut spans, mut thread_names) = recording.into_spans(!output.traits.labels_steps);
        let (sampled, tracks) = self.sampled_spans();
        spans.extend(sampled);
        thread_names.extend(tracks);
        let additions = Additions {
            pid: self.receipt.pid,
            rank: self.receipt.rank,
            world_size: job.placement().world_size,
            metadata: request.metadata.clone(),
            spans,
            thread_names,
        };
        let codec = match request.compression {
            Compression::Gzip => Codec::Gzip,
            Compression::Zstd => Codec::Zstd,
            _ => Codec::Plain,
        };
        let raw = self.raw_trace(output, &promised)?;
        let max_bytes = (request.limits.max_disk_mb * MIB) as u64;

        let suffix = format!(".pt.trace.json{}", codec.extension());
        let write = |dir: &Dir| {
            let mut draft = dir.draft()?;
            match trace::seal(raw.as_deref(), &additions, codec, max_bytes, &mut draft.file) {
                Err(trace::TraceError::Write(error)) => Err(error),
                Err(error) => Ok(Err(format!("the backend's output is unusable: {error}"))),
                Ok(sealed) => {
                    let names = self.free_promised_name(job, dir).into_iter();
                    let path = draft.publish(names.chain(result_names(self.receipt.rank, &suffix)));
                    Ok(Ok((path?, sealed, draft.file.try_clone(), dir.clone())))
                }
            }
        };
        let unwritable = |error| {
            let kept = raw.as_ref().and_then(|it| keep_raw_trace(it, &queued.id, self.receipt.rank));
            format!("{error}; {}", kept.as_deref().unwrap_or("mend that, or set prof_dir"))
        };
        let (path, sealed, trace, dir) =
            self.capture.write_results(write).map_err(unwritable)??;
        self.receipt.files.push(path.clone());
        let room = max_bytes.saturating_sub(sealed.bytes);
        fill_receipt(&mut self.receipt, &promised, sealed, &output.traits);

        if request.analyse {
            match analyse::write_summary(trace, &path, &dir, self.receipt.rank) {
                Ok(summary) => self.receipt.files.push(summary),
                Err(error) => self.capture.warn(format!(
                    "no summary was written: {error}; run `dyn-prof summary` on the trace"
                )),
            }
        }
        self.attach(room);
        Ok(())
    }

    /// The name that the trace was promised in `dir`, if any, with an earlier file moved aside.
    fn free_promised_name(&self, job: &Job, dir: &Dir) -> Option<String> {
        let path = self.capture.promised_path(job).filter(|it| it.parent() == Some(dir.path()))?;
        let name = path.file_name()?.to_str()?;
        match dir.move_aside(name) {
            Ok(None) => {}
            Ok(Some(to)) => {
                self.capture.warn(format!("the earlier {name} is now {}", to.display()))
            }
            Err(error) => self.capture.warn(format!(
                "the trace has another name, as the earlier {name} cannot be moved: {error}"
            )),
        }
        Some(name.to_owned())
    }

    fn attach(&mut self, room: u64) {
        let Some(source) = self.capture.written(Scratch::attachments_dir) else { return };
        let delivered = if quota::size_of(&source) > room {
            Err(std::io::Error::other("they would pass limits.max_disk_mb"))
        } else {
            self.capture.write_results(|dir| attachments::deliver(&source, dir, self.receipt.rank))
        };
        match delivered {
            Ok(path) => self.receipt.files.push(path),
            Err(error) => {
                let reason = format!("the profiler's own files were not kept: {error}");
                self.receipt.fall_short(Outcome::Truncated, reason);
            }
        }
    }
}

/// Makes `receipt` say what the trace holds, rather than what it was meant to.
fn fill_receipt(receipt: &mut Receipt, promised: &[u64], sealed: Sealed, traits: &ProbeTraits) {
    let (present, absent): (Vec<u64>, Vec<u64>) =
        promised.iter().partition(|step| sealed.steps.binary_search(step).is_ok());
    (receipt.first_step, receipt.last_step) = (present.first().copied(), present.last().copied());
    (receipt.events, receipt.bytes) = (Some(sealed.events), Some(sealed.bytes));
    receipt.warnings.extend(sealed.warnings);
    if sealed.cut {
        let reason =
            "the trace was cut at limits.max_disk_mb; raise that, compress, or ask for fewer steps";
        receipt.fall_short(Outcome::Truncated, reason);
    } else if let Some(step) = absent.first() {
        // An interrupt can land between the ends of a step, which is then no fault of the backend.
        let outcome =
            if receipt.outcome == Outcome::Done { Outcome::Failed } else { receipt.outcome };
        receipt.fall_short(outcome, format!("the backend's trace lacks step {step}"));
    }
    if traits.expects_kernels && sealed.kernels == 0 {
        let warning = "the trace holds no GPU kernels: these steps ran none, or CUPTI is missing, forbidden or used by another tool";
        receipt.warnings.push(warning.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::id::Id;
    use dyn_prof_protocol::message::{CaptureSpec, Origin};
    use dyn_prof_protocol::request;

    use super::*;

    fn filled(sealed: Sealed, expects_kernels: bool) -> Receipt {
        let spec = CaptureSpec::new(Origin::Save, request::parse(br#"{"start_step": 5}"#).unwrap());
        let mut receipt = Receipt::new(Id::fresh(), &spec, 0);
        fill_receipt(&mut receipt, &[5, 6], sealed, &ProbeTraits { expects_kernels, ..ProbeTraits::default() });
        receipt
    }

    #[test]
    fn only_a_trace_with_all_its_steps_is_done() {
        let with = |steps: &[u64], cut| {
            let receipt =
                filled(Sealed { steps: steps.to_vec(), cut, ..Sealed::default() }, false);
            (receipt.outcome, receipt.last_step)
        };
        assert_eq!(with(&[5, 6], false), (Outcome::Done, Some(6)));
        assert_eq!(with(&[5], false), (Outcome::Failed, Some(5)));
        assert_eq!(with(&[5], true), (Outcome::Truncated, Some(5)));
    }

    #[test]
    fn a_gpu_capture_without_kernels_gets_a_warning() {
        let warnings = |kernels| {
            filled(Sealed { steps: vec![5, 6], kernels, ..Sealed::default() }, true).warnings
        };
        assert!(warnings(0)[0].contains("no GPU kernels"));
        assert!(warnings(1).is_empty());
    }
}
