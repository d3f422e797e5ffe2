//! The thread that turns a dump's backlog into files, within its limit on the disk.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_monitor::control::result_names;
use dyn_prof_monitor::dir::Dir;
use dyn_prof_monitor::receipt::{Outcome, Receipt};
use dyn_prof_monitor::stacks::Frame;

use super::Entry;
use super::step_files::StepFiles;
use crate::Capture;
use crate::capture::Backlog;
use crate::memory::MIB;
use crate::sources::Sources;

pub enum Item {
    Begin(u64),
    /// The step had all its entries. If the backlog ends without this, it was cut short.
    End,
    /// The same, but there may have been nothing left of the step to record.
    EndOfBlock,
    Stack(Vec<Frame>),
    Entry(Entry),
    Tensor(String, Format, Tensor),
}

pub struct Writer {
    capture: Capture,
    backlog: Arc<Backlog<Item>>,
    sources: Sources,
    /// Each stack's frames, as text.
    stacks: Vec<Vec<String>>,
    written: Written,
}

/// What is on the disk.
#[derive(Default)]
pub struct Written {
    steps: Vec<u64>,
    files: Vec<PathBuf>,
    entries: u64,
    bytes: u64,
    was_given_up: bool,
}

impl Writer {
    pub fn new(capture: Capture, backlog: Arc<Backlog<Item>>) -> Self {
        let (sources, stacks, written) = Default::default();
        Self { capture, backlog, sources, stacks, written }
    }

    pub fn run(mut self) -> Written {
        while let Some(item) = self.backlog.pop() {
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
        let dir = self.rank_dir(step)?;
        let mut files = StepFiles::begin(&dir, &self.capture.order().request.dump)?;
        let room = (self.capture.order().request.limits.max_disk_mb * MIB) as u64;
        let is_complete = loop {
            let Some(item) = next else { break false };
            let needs = if let Item::Tensor(.., tensor) = &item { tensor.bytes.len() } else { 0 };
            if self.written.bytes + files.bytes() + needs as u64 > room {
                let reason = "the dump was cut at limits.max_disk_mb; raise that, or ask for less";
                self.give_up(Outcome::Truncated, reason.to_owned());
                break false;
            }
            match item {
                Item::Begin(_) | Item::End | Item::EndOfBlock => break true,
                Item::Stack(frames) => self.stacks.push(self.sources.describe(&frames)),
                Item::Entry(entry) => files.add(entry, &self.stacks)?,
                Item::Tensor(name, format, tensor) => files.save(&name, format, &tensor)?,
            }
            next = self.backlog.try_pop();
            if next.is_none() {
                files.flush()?;
                next = self.backlog.pop();
            }
        };
        let done = files.finish(is_complete, &self.stacks)?;
        if done.entries == 0 {
            self.capture.warn(
                "a step has no entries: nothing that the level and the filters choose ran in it",
            );
        }
        self.written.steps.push(step);
        self.written.files.extend(done.paths);
        self.written.entries += done.entries;
        self.written.bytes += done.bytes;
        Ok(())
    }

    /// Makes this rank's directory for `step`, which no other process has.
    fn rank_dir(&self, step: u64) -> io::Result<Dir> {
        let parent = self.capture.results_dir()?.make_child(format!("step{step}"))?;
        parent.make_new_child(result_names(self.capture.rank(), ""))
    }

    fn give_up(&mut self, outcome: Outcome, reason: String) {
        self.written.was_given_up = true;
        self.capture.fall_short(outcome, reason);
        self.backlog.close();
        while self.backlog.pop().is_some() {}
    }
}

impl Written {
    pub fn certify(self, receipt: &mut Receipt) {
        (receipt.first_step, receipt.last_step) =
            (self.steps.first().copied(), self.steps.last().copied());
        (receipt.events, receipt.bytes) = (Some(self.entries), Some(self.bytes));
        receipt.files = self.files;
        if self.steps.is_empty() && !self.was_given_up && receipt.outcome == Outcome::Done {
            let reason =
                "none of dump.steps was in the window; they are the job's own step numbers";
            receipt.fall_short(Outcome::Missed, reason);
        }
    }
}
