//! The task `dump`: takes entries from the job's threads, and has a thread of ours write them.

mod selection;
mod step_files;
mod writer;

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_analysis::dump::Value;
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_analysis::tensor::file::Format;
use dyn_prof_monitor::host;
use dyn_prof_monitor::message::Origin;
use dyn_prof_monitor::receipt::Outcome;
use dyn_prof_monitor::request::{DumpOptions, TensorFormat};
use dyn_prof_monitor::stacks::Frame;
use parking_lot::Mutex;

pub use self::selection::Choice;
use self::selection::Selection;
use self::writer::{Item, Writer};
use crate::capture::{Backlog, Refusal};
use crate::memory::MIB;
use crate::{Capture, Error};

/// How long the job waits for a writer that takes nothing off a full backlog.
const PATIENCE: Duration = Duration::from_secs(5);
/// About what an entry takes in memory.
const ENTRY_BYTES: usize = 2048;

/// A call that has ended.
#[derive(Debug)]
pub struct Entry {
    /// Such as `Module.head.Linear.forward.0`.
    pub name: String,
    /// The entry that it was made within.
    pub parent: Option<String>,
    /// The number of its stack: see [`Dump::add_stack`].
    pub stack: Option<usize>,
    /// What went in and came out.
    pub value: Value,
}

/// One rank's dump, while it is being recorded.
pub struct Dump {
    capture: Capture,
    selection: Mutex<Selection>,
    /// The step that is being recorded.
    step: Mutex<Option<u64>>,
    /// Its tensor files so far. Keys such as `1` and `"1"` would give two the same name.
    files: Mutex<HashSet<String>>,
    backlog: Arc<Backlog<Item>>,
}

impl Dump {
    /// Starts the writer of `capture`, whose receipt will say what it wrote.
    pub fn begin(capture: &Capture) -> Result<Self, Error> {
        let request = &capture.order().request;
        // A quarter, so that the backlog alone never brings the process to its limit.
        let backlog = Arc::new(Backlog::new((request.limits.max_memory_mb * MIB / 4.0) as usize));
        let writer = Writer::new(capture.clone(), backlog.clone());
        let thread = host::spawn("dyn-prof-dump", move || writer.run())?;
        let to_close = backlog.clone();
        capture.conclude_with(move |receipt| {
            to_close.close();
            match thread.join() {
                Ok(written) => written.certify(receipt),
                Err(_) => receipt.fall_short(Outcome::Failed, "the dump's writer panicked"),
            }
        });
        let selection = Selection::new(&request.dump).into();
        Ok(Self {
            capture: capture.clone(),
            selection,
            step: Mutex::default(),
            files: Mutex::default(),
            backlog,
        })
    }

    /// What was asked for.
    pub fn options(&self) -> &DumpOptions {
        &self.capture.order().request.dump
    }

    /// Ends a step and begins `step`. Returns whether that one is recorded.
    pub fn begin_step(&self, step: u64) -> bool {
        self.end_step();
        let is_picked = self.options().picks(step);
        if is_picked {
            *self.step.lock() = Some(step);
            self.selection.lock().begin_step();
            self.files.lock().clear();
            self.send(Item::Begin(step), 0);
        }
        is_picked
    }

    /// Ends the recording, at a boundary or within a step.
    pub fn stop(&self) {
        let step = *self.step.lock();
        if step.is_some_and(|step| self.capture.step() != Some(step)) {
            self.end_step();
        } else if step.is_some()
            && self.capture.order().origin == Origin::Block
            && !self.capture.has_fallen_short()
        {
            self.send(Item::EndOfBlock, 0);
        }
        self.backlog.close();
        self.selection.lock().doubts().for_each(|doubt| self.capture.warn(doubt));
    }

    /// Decides on an entry whose call begins. [`close`](Self::close) must follow.
    pub fn open(&self, name: &str, is_backward: bool) -> Choice {
        self.selection.lock().open(name, is_backward)
    }

    /// Notes that the call which got `choice` has ended.
    pub fn close(&self, choice: Choice) {
        self.selection.lock().close(choice);
    }

    /// Gives the frames of the stack with the next number, from 0.
    pub fn add_stack(&self, frames: Vec<Frame>) {
        self.send(Item::Stack(frames), 0);
    }

    /// Records `entry`. This waits if the writer is far behind.
    pub fn add(&self, entry: Entry) {
        self.send(Item::Entry(entry), ENTRY_BYTES);
    }

    /// Whether a tensor of `bytes` is worth copying. If not, the dump ends.
    pub fn admits(&self, bytes: usize) -> bool {
        let limits = self.capture.order().request.limits;
        let fits = bytes as f64 <= (limits.max_memory_mb / 2.0).min(limits.max_disk_mb) * MIB;
        if !fits {
            self.capture.fall_short(
                Outcome::Truncated,
                format!(
                    "a tensor of {:.1} MiB was not saved; raise limits.max_disk_mb above that, and limits.max_memory_mb above twice that",
                    bytes as f64 / MIB
                ),
            );
        }
        fits
    }

    /// Has `tensor` saved, and returns the name of its file. This waits if the writer is far behind.
    pub fn save(&self, stem: &str, tensor: Tensor) -> Option<String> {
        let format = match self.options().tensor_format {
            TensorFormat::Safetensors => Format::Safetensors.or_for(tensor.dtype),
            TensorFormat::Pt => Format::Pt,
        };
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let mut names =
            [stem.to_owned()].into_iter().chain(numbered).map(|it| file_name(&it, format));
        let (name, bytes) =
            (names.find(|it| self.files.lock().insert(it.clone()))?, tensor.bytes.len());
        self.send(Item::Tensor(name.clone(), format, tensor), bytes).then_some(name)
    }

    fn end_step(&self) {
        if self.step.lock().take().is_some() {
            self.send(Item::End, 0);
        }
    }

    fn send(&self, item: Item, bytes: usize) -> bool {
        let sent = self.backlog.push(item, bytes, PATIENCE);
        if sent == Err(Refusal::Stuck) {
            self.backlog.close();
            let reason =
                "the disk took nothing for 5 s, so the rest was not recorded; set prof_dir";
            self.capture.fall_short(Outcome::Truncated, reason);
        }
        sent.is_ok()
    }
}

/// Names of modules and keys are the user's text, and a file's name is short and has no slash.
pub fn file_name(stem: &str, format: Format) -> String {
    const MAX_STEM: usize = 200;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let mut plain: String = stem.chars().filter(|c| is_plain(*c)).take(MAX_STEM).collect();
    if plain != stem {
        plain += &format!("-{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(stem));
    }
    format!("{plain}.{}", format.extension())
}
