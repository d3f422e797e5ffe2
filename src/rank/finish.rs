//! A capture once it no longer holds the job: export, check, results and receipt.

use dyn_prof_monitor::quota::size_of;
use dyn_prof_protocol::receipt::{Outcome, Receipt};

use super::Rank;
use super::active::{Active, Part, contained};
use crate::backend::ProbeTraits;
use crate::capture::{Capture, Scratch};
use crate::context::RankContext;
use crate::controller::StopReason;
use crate::memory::{self, MIB};
use crate::tasks::Recorded;

impl Active {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.earlier.iter().chain([&self.part])
    }

    /// Does all that is left once the probe has stopped, for as long as that takes.
    pub fn finish(mut self) {
        let (first, finished) = (self.first_capture().clone(), self.finish_probe());
        drop(self.holds_profiler);
        let (rank, mut parts) = (self.rank, self.earlier);
        parts.push(self.part);
        if let Err(StopReason(_, reason)) = finished {
            parts.iter_mut().for_each(|it| it.receipt.downgrade(Outcome::Failed, &reason));
        }
        if first.state.scratch.lock().is_some() {
            memory::release_freed();
        }
        let raw_trace = first.written(Scratch::TRACE);
        for Part { receipt, .. } in &parts {
            rank.context.update(|state| state.receipts.exported(&receipt.id, raw_trace.clone()));
        }
        let (owner, traits) = (rank.clone(), self.traits);
        let deliver = move || rank.deliver(parts, &first, &traits);
        owner.results_thread.run("dyn-prof-results", deliver);
    }

    fn finish_probe(&mut self) -> Result<(), StopReason> {
        let Some(mut probe) = self.probe.take() else { return Ok(()) };
        let has_results = |it: &Part| it.markers.is_some() && it.receipt.outcome != Outcome::Failed;
        let is_wanted = self.parts().any(has_results);
        let finished = contained("finish", || if is_wanted { probe.finish() } else { Ok(()) });
        let closed = contained("close", || probe.close());
        let dropped = contained("close", || {
            drop(probe);
            Ok(())
        });
        finished.and(closed).and(dropped)
    }
}

impl Rank {
    /// Writes the results and the receipts of `parts`, whose probe `first` made.
    fn deliver(&self, mut parts: Vec<Part>, first: &Capture, traits: &ProbeTraits) {
        let warnings = first.state.warnings.lock().clone();
        let shared = (parts.len() > 1).then_some(first);
        for part in &mut parts {
            warnings.iter().for_each(|warning| part.capture.warn(warning));
            part.write_results(&self.context, traits, shared);
        }
        for Part { capture, mut receipt, .. } in parts {
            capture.close(&mut receipt);
            self.answer(receipt);
        }
    }
}

impl Part {
    fn write_results(
        &mut self,
        context: &RankContext,
        traits: &ProbeTraits,
        shared: Option<&Capture>,
    ) {
        let Self { capture, receipt, markers, task } = self;
        capture.finalize(receipt);
        let Some(markers) = markers.take_if(|_| receipt.outcome != Outcome::Failed) else { return };
        let steps = markers.steps();
        match task.write_results(Recorded { context, capture, markers, traits, shared }, receipt) {
            Ok(()) => account(receipt, &steps, capture.spec().request.limits.max_disk_mb * MIB),
            Err(error) => receipt.downgrade(Outcome::Failed, error.to_string()),
        }
    }
}

/// Fills in the steps and the size of the results, and removes the files that pass `max_bytes`.
/// A task that has set the size has seen to all this itself, as it wrote them.
fn account(receipt: &mut Receipt, steps: &[u64], max_bytes: f64) {
    if receipt.bytes.is_some() {
        return;
    }
    (receipt.first_step, receipt.last_step) = (steps.first().copied(), steps.last().copied());
    let mut bytes = 0;
    for file in std::mem::take(&mut receipt.files) {
        let size =
            file.metadata().map_or(0, |it| if it.is_dir() { size_of(&file) } else { it.len() });
        if (bytes + size) as f64 <= max_bytes {
            bytes += size;
            receipt.files.push(file);
        } else {
            let _ = std::fs::remove_file(&file).or_else(|_| std::fs::remove_dir_all(&file));
            let reason = format!("{} would pass limits.max_disk_mb; raise that", file.display());
            receipt.downgrade(Outcome::Truncated, reason);
        }
    }
    receipt.bytes = Some(bytes);
}

#[cfg(test)]
mod tests {
    use dyn_prof_protocol::id::Id;
    use dyn_prof_protocol::message::{CaptureSpec, Origin};
    use dyn_prof_protocol::request;

    use super::*;

    #[test]
    fn a_task_that_only_lists_its_files_gets_its_steps_its_size_and_its_limit() {
        let root = tempfile::tempdir().unwrap();
        let [small, folder, large] = ["small", "folder", "large"].map(|it| root.path().join(it));
        std::fs::create_dir(&folder).unwrap();
        for (path, bytes) in [(&small, 10), (&folder.join("inner"), 20), (&large, 1 << 20)] {
            std::fs::write(path, vec![0; bytes]).unwrap();
        }
        let spec = CaptureSpec::new(Origin::Save, request::parse(b"{}").unwrap());
        let files = vec![small.clone(), large.clone(), folder.clone()];
        let mut receipt = Receipt { files, ..Receipt::new(Id::fresh(), &spec, 0) };

        account(&mut receipt, &[5, 6, 7], 100_000.0);
        assert_eq!((receipt.first_step, receipt.last_step), (Some(5), Some(7)));
        assert_eq!((receipt.outcome, receipt.bytes), (Outcome::Truncated, Some(30)));
        assert!(receipt.files == [small, folder] && !large.exists());
    }
}
