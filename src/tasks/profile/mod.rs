//! The task `profile`: the backend's trace, checked, and merged with markers and sampled stacks.

mod analyse;
mod attachments;
mod links;
mod sampler;
mod samples;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use dyn_prof_analysis::trace::{self, Additions, Codec, Finalized};
use dyn_prof_monitor::control::result_names;
use dyn_prof_monitor::quota;
use dyn_prof_os::dir::Dir;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::request::Compression;

use self::sampler::Sampler;
use super::{Recorded, Task};
use crate::backend::{Error, Probe, ProbeTraits};
use crate::capture::{Capture, Scratch, keep_raw_trace};
use crate::context::RankContext;
use crate::memory::MIB;

#[derive(Default)]
pub struct Profile {
    sampler: Option<Sampler>,
}

impl Task for Profile {
    fn probe(&self, context: &RankContext, capture: &Capture) -> Result<Box<dyn Probe>, Error> {
        context.backend.probe(capture)
    }

    fn start(&mut self, context: &Arc<RankContext>, capture: &Capture) {
        match Sampler::start(context, &capture.spec().request) {
            Ok(sampler) => self.sampler = sampler,
            Err(error) => capture.warn(format!("no stacks are sampled: {error}")),
        }
    }

    fn stop(&mut self) {
        self.sampler.iter_mut().for_each(Sampler::stop);
    }

    fn write_results(&mut self, recorded: Recorded, receipt: &mut Receipt) -> Result<(), Error> {
        let Recorded { context, capture, markers, traits, shared } = recorded;
        let (queued, rank) = (&capture.queued, capture.rank);
        let request = &queued.spec.request;
        let promised = markers.steps();
        let (mut spans, mut thread_names) = markers.into_spans(!traits.labels_steps);
        match self.sampler.take().map(Sampler::into_samples) {
            Some(Ok(samples)) => {
                receipt.warnings.extend(samples.warning());
                let (sampled, tracks) = samples.into_spans();
                spans.extend(sampled);
                thread_names.extend(tracks);
            }
            Some(Err(error)) => capture.warn(format!("no stacks were sampled: {error}")),
            None => {}
        }
        let additions = Additions {
            pid: receipt.pid,
            rank,
            world_size: context.placement().world_size,
            metadata: request.metadata.clone(),
            spans,
            thread_names,
        };
        let codec = match request.compression {
            Compression::Gzip => Codec::Gzip,
            Compression::Zstd => Codec::Zstd,
            Compression::None => Codec::Plain,
        };
        let raw = raw_trace(capture, shared, &promised)?;
        let max_bytes = (request.limits.max_disk_mb * MIB) as u64;

        let suffix = format!(".pt.trace.json{}", codec.extension());
        let write = |dir: &Dir| {
            let mut draft = dir.draft()?;
            match trace::finalize(raw.as_deref(), &additions, codec, max_bytes, &mut draft.file) {
                Err(trace::TraceError::Write(error)) => Err(error),
                Err(error) => Ok(Err(format!("the backend's output is unusable: {error}"))),
                Ok(finalized) => {
                    let names = free_promised_name(capture, dir).into_iter();
                    let path = draft.publish(names.chain(result_names(rank, &suffix)));
                    Ok(Ok((path?, finalized, draft.file.try_clone(), dir.clone())))
                }
            }
        };
        let unwritable = |error| {
            let kept = raw.as_ref().and_then(|it| keep_raw_trace(it, &queued.id, rank));
            format!("{error}; {}", kept.as_deref().unwrap_or("mend that, or set prof_dir"))
        };
        let (path, finalized, trace, dir) = capture.write_results(write).map_err(unwritable)??;
        receipt.files.push(path.clone());
        receipt.warnings.extend(links::add(&dir, &path, rank).err());
        let room = max_bytes.saturating_sub(finalized.bytes);
        fill_receipt(receipt, &promised, finalized, traits);

        if request.analyse {
            match analyse::write_summary(trace, &path, &dir, rank) {
                Ok(summary) => receipt.files.push(summary),
                Err(error) => capture.warn(format!(
                    "no summary was written: {error}; run `dyn-prof summary` on the trace"
                )),
            }
        }
        attach(capture, receipt, room);
        Ok(())
    }
}

/// The probe's trace, or those `steps` of it if other captures share it.
fn raw_trace(
    own: &Capture,
    shared: Option<&Capture>,
    steps: &[u64],
) -> Result<Option<PathBuf>, Error> {
    let whole = shared.unwrap_or(own).written(Scratch::TRACE);
    let ends = steps.iter().min().zip(steps.iter().max()).filter(|_| shared.is_some());
    let (Some(whole), Some((&first, &last))) = (&whole, ends) else { return Ok(whole) };
    let slice = own.in_scratch("slice.json")?;
    trace::slice(File::open(whole)?, first..=last, Codec::Plain, File::create(&slice)?)?;
    Ok(Some(slice))
}

/// The name that the trace was promised in `dir`, if any, with an earlier file moved aside.
fn free_promised_name(capture: &Capture, dir: &Dir) -> Option<String> {
    let path = capture.promised_path.as_deref().filter(|it| it.parent() == Some(dir.path()))?;
    let name = path.file_name()?.to_str()?;
    match dir.move_aside(name) {
        Ok(None) => {}
        Ok(Some(to)) => capture.warn(format!("the earlier {name} is now {}", to.display())),
        Err(error) => capture.warn(format!(
            "the trace has another name, as the earlier {name} cannot be moved: {error}"
        )),
    }
    Some(name.to_owned())
}

fn attach(capture: &Capture, receipt: &mut Receipt, room: u64) {
    let Some(source) = capture.written(Scratch::ATTACHMENTS) else { return };
    let delivered = if quota::size_of(&source) > room {
        Err(std::io::Error::other("they would pass limits.max_disk_mb"))
    } else {
        capture.write_results(|dir| attachments::deliver(&source, dir, receipt.rank))
    };
    match delivered {
        Ok(path) => receipt.files.push(path),
        Err(error) => {
            let reason = format!("the profiler's own files were not kept: {error}");
            receipt.downgrade(Outcome::Truncated, reason);
        }
    }
}

/// Makes `receipt` say what the trace holds, rather than what it was meant to.
fn fill_receipt(
    receipt: &mut Receipt,
    promised: &[u64],
    finalized: Finalized,
    traits: &ProbeTraits,
) {
    let (present, absent): (Vec<u64>, Vec<u64>) =
        promised.iter().partition(|step| finalized.steps.binary_search(step).is_ok());
    (receipt.first_step, receipt.last_step) = (present.first().copied(), present.last().copied());
    (receipt.events, receipt.bytes) = (Some(finalized.events), Some(finalized.bytes));
    receipt.warnings.extend(finalized.warnings);
    if finalized.cut {
        let reason =
            "the trace was cut at limits.max_disk_mb; raise that, compress, or ask for fewer steps";
        receipt.downgrade(Outcome::Truncated, reason);
    } else if let Some(step) = absent.first() {
        // An interrupt can land between the ends of a step, which is then no fault of the backend.
        let outcome =
            if receipt.outcome == Outcome::Done { Outcome::Failed } else { receipt.outcome };
        receipt.downgrade(outcome, format!("the backend's trace lacks step {step}"));
    }
    if traits.expects_kernels && finalized.kernels == 0 {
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

    fn filled(finalized: Finalized, expects_kernels: bool) -> Receipt {
        let spec = CaptureSpec::new(Origin::Save, request::parse(br#"{"start_step": 5}"#).unwrap());
        let mut receipt = Receipt::new(Id::fresh(), &spec, 0);
        fill_receipt(
            &mut receipt,
            &[5, 6],
            finalized,
            &ProbeTraits { expects_kernels, ..ProbeTraits::default() },
        );
        receipt
    }

    #[test]
    fn only_a_trace_with_all_its_steps_is_done() {
        let with = |steps: &[u64], cut| {
            let receipt =
                filled(Finalized { steps: steps.to_vec(), cut, ..Finalized::default() }, false);
            (receipt.outcome, receipt.last_step)
        };
        assert_eq!(with(&[5, 6], false), (Outcome::Done, Some(6)));
        assert_eq!(with(&[5], false), (Outcome::Failed, Some(5)));
        assert_eq!(with(&[5], true), (Outcome::Truncated, Some(5)));
    }

    #[test]
    fn a_gpu_capture_without_kernels_gets_a_warning() {
        let warnings = |kernels| {
            filled(Finalized { steps: vec![5, 6], kernels, ..Finalized::default() }, true).warnings
        };
        assert!(warnings(0)[0].contains("no GPU kernels"));
        assert!(warnings(1).is_empty());
    }
}
