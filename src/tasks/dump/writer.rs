//! The thread that turns a dump's backlog into files, within its limit on the disk.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::stacks::Frame;

use super::Entry;
use super::sources::Sources;
use super::step_files::StepFiles;
use crate::Capture;
use crate::capture::{Backlog, Claim, SLOW_DISK, Throttle};
use crate::memory::MIB;

pub enum Item {
    Begin(u64),
    /// If the backlog ends without this, the step was cut short.
    End {
        is_whole: bool,
    },
    /// The step had all its entries, but there may have been nothing left of it to record.
    EndOfBlock,
    Stack(Vec<Frame>),
    Entry(Entry, Claim),
    Tensor(String, Format, Tensor, Claim),
}

pub struct Writer {
    capture: Capture,
    throttle: Arc<Throttle>,
    backlog: Arc<Backlog<Item>>,
    sources: Sources,
    /// Each stack's frames, as text.
    stacks: Vec<Vec<String>>,
    written: Written,
}

/// What is on the disk.
#[derive(Default)]
pub struct Written {
    /// Each with its files.
    steps: Vec<(u64, Vec<PathBuf>)>,
    has_lost_tensors: bool,
    entries: u64,
    bytes: u64,
    was_given_up: bool,
}

impl Writer {
    pub fn new(capture: Capture, throttle: Arc<Throttle>, backlog: Arc<Backlog<Item>>) -> Self {
        let (sources, stacks, written) = Default::default();
        Self { capture, throttle, backlog, sources, stacks, written }
    }

    pub fn run(mut self) -> Written {
        while let Some(item) = self.backlog.pop() {
            if let Item::Stack(frames) = &item {
                self.stacks.push(self.sources.describe(frames));
            }
            let Item::Begin(step) = item else { continue };
            if let Err(error) = self.write_step(step) {
                let reason = format!(
                    "cannot write step {step} of the dump: {error}; mend that, or set prof_dir"
                );
                self.give_up(Outcome::Failed, reason);
            }
        }
        self.written
    }

    fn write_step(&mut self, step: u64) -> io::Result<()> {
        let mut next = self.backlog.pop();
        if matches!(next, None | Some(Item::EndOfBlock)) && !self.written.steps.is_empty() {
            return Ok(());
        }
        let request = &self.capture.spec().request;
        let room = ((request.limits.max_disk_mb * MIB) as u64).saturating_sub(self.written.bytes);
        let mut files = StepFiles::begin(&self.capture, step, room)?;
        let mut unsaved = HashSet::new();
        let is_complete = loop {
            let had_room = match next {
                None | Some(Item::Begin(_)) => break false,
                Some(Item::End { is_whole }) => break is_whole && unsaved.is_empty(),
                Some(Item::EndOfBlock) => break unsaved.is_empty(),
                Some(Item::Stack(frames)) => {
                    self.stacks.push(self.sources.describe(&frames));
                    true
                }
                Some(Item::Entry(mut entry, _claim)) => {
                    entry.value.for_each_tensor(&mut |tensor| {
                        tensor.file.take_if(|name| unsaved.contains(name));
                    });
                    files.add(entry, &self.stacks)?
                }
                Some(Item::Tensor(name, ..)) if self.throttle.is_overdue() => {
                    self.throttle.shed(SLOW_DISK, |shed| shed.values += 1);
                    unsaved.insert(name);
                    true
                }
                Some(Item::Tensor(name, format, tensor, _claim)) => {
                    let had_room = files.save(&name, format, &tensor)?;
                    // Before its claim, which lets the job copy another.
                    drop(tensor);
                    had_room
                }
            };
            if !had_room {
                let reason = "the dump was cut at limits.max_disk_mb; raise that, or ask for less";
                self.give_up(Outcome::Truncated, reason.to_owned());
                break false;
            }
            next = self.backlog.try_pop();
            if next.is_none() {
                files.flush()?;
                next = self.backlog.pop();
            }
        };
        let done = files.finish(is_complete, &self.stacks)?;
        if done.entries == 0 && is_complete {
            self.capture.warn(
                "a step has no entries: nothing that the level and the filters choose ran in it",
            );
        }
        self.written.has_lost_tensors |= done.has_lost_tensors;
        self.written.steps.push((step, done.paths));
        self.written.entries += done.entries;
        self.written.bytes += done.bytes;
        Ok(())
    }

    fn give_up(&mut self, outcome: Outcome, reason: String) {
        self.written.was_given_up = true;
        self.capture.end_early(outcome, reason);
        self.backlog.close();
        while self.backlog.pop().is_some() {}
    }
}

impl Written {
    pub fn fill_receipt(mut self, receipt: &mut Receipt) {
        let gone = self.steps.extract_if(.., |(_, files)| !files.iter().all(|it| it.exists()));
        let gone: Vec<_> = gone.map(|(step, _)| step).collect();
        if let Some((first, last)) = gone.first().zip(gone.last()) {
            let reason = format!("the files of steps {first} to {last} were removed meanwhile");
            receipt.downgrade(Outcome::Truncated, reason);
        }
        if self.has_lost_tensors {
            receipt.downgrade(Outcome::Truncated, "some tensors' files were removed meanwhile");
        }
        (receipt.first_step, receipt.last_step) =
            (self.steps.first().map(|it| it.0), self.steps.last().map(|it| it.0));
        (receipt.events, receipt.bytes) = (Some(self.entries), Some(self.bytes));
        receipt.files = self.steps.iter().flat_map(|(_, files)| files.clone()).collect();
        if self.steps.is_empty() && !self.was_given_up && receipt.outcome == Outcome::Done {
            let reason =
                "none of dump.steps was in the window; they are the job's own step numbers";
            receipt.downgrade(Outcome::Missed, reason);
        }
    }
}
