//! What the job and the rest of the rank tell the recorder. No call here waits for more than a
//! short lock, under which nothing else is called.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use dyn_prof_analysis::history::{Ending, Event, Measure, Notes, Usage};
use dyn_prof_os::host;
use parking_lot::Mutex;

use super::number_names::NumberNames;

/// How many numbers, and how many events, wait for the recorder at most.
const MAX_NOTES: usize = 4096;
const MAX_UNSEEN: usize = 16;

/// The recorder empties it at each sample.
#[derive(Default)]
pub struct Journal {
    is_on: AtomicBool,
    is_in_boundary: AtomicBool,
    /// When the garbage collection that is under way began, or was last counted. 0 is none.
    collecting_since_ns: AtomicU64,
    collecting_ns: AtomicU64,
    collections: AtomicU64,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    notes: Notes,
    usage: Usage,
    unseen: BTreeSet<String>,
    ending: Option<Ending>,
    names: NumberNames,
    gpu: Option<(String, bool)>,
}

impl Journal {
    /// Whether the recorder runs. If not, nothing is kept.
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(crate) fn set_on(&self, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
    }

    /// Whether the job's thread is in a boundary at which the rank has work to do.
    pub(crate) fn is_in_boundary(&self) -> bool {
        self.is_in_boundary.load(Relaxed)
    }

    pub(crate) fn set_in_boundary(&self, is_in_boundary: bool) {
        self.is_in_boundary.store(is_in_boundary, Relaxed);
    }

    /// A number that the job logs for `step`. Returns a warning for the log, if there is one.
    pub(crate) fn add_number(&self, step: u64, name: &str, value: f64) -> Option<String> {
        let mut warning = None;
        self.add(
            |it| it.notes.numbers.len(),
            |it| match it.names.admit(name) {
                Ok(()) => it.notes.numbers.push((step, name.into(), value)),
                Err(why) => {
                    it.add_unseen(&format!("some logged numbers: {why}"));
                    warning = it.names.warning(name, &why.to_string());
                }
            },
        );
        warning
    }

    /// The warning that a number was left out, unless its name has had one.
    pub fn warning_of_number(&self, name: &str, why: &str) -> Option<String> {
        self.entries.lock().names.warning(name, why)
    }

    /// Names the GPU whose clocks are to be read, as NVML does, and says if the job has no other.
    pub fn set_gpu(&self, uuid: String, is_only: bool) {
        self.entries.lock().gpu = Some((uuid, is_only));
    }

    pub(crate) fn gpu(&self) -> Option<(String, bool)> {
        self.entries.lock().gpu.clone()
    }

    /// It may be of steps that have ended.
    pub fn add_event(&self, event: Event) {
        self.add(|it| it.notes.events.len(), |it| event.add_to(&mut it.notes.events));
    }

    /// A counter's growth since it was last added, or a level.
    pub fn add_usage(&self, measure: Measure, value: u64) {
        self.add(|_| 0, |it| it.usage.add(measure, value));
    }

    fn add(&self, count: fn(&Entries) -> usize, add: impl FnOnce(&mut Entries)) {
        match self.is_on().then(|| self.entries.lock()) {
            Some(mut entries) if count(&entries) < MAX_NOTES => add(&mut entries),
            Some(mut entries) => {
                entries.add_unseen("some logged numbers and events: they came too fast")
            }
            None => {}
        }
    }

    /// Says what cannot be recorded, and why.
    pub fn add_unseen(&self, text: &str) {
        self.entries.lock().add_unseen(text);
    }

    /// The process is ending. The first word on that stands, unless it was a status of 0.
    /// Returns whether `ending` was taken.
    pub fn set_ending(&self, ending: Ending) -> bool {
        let known = &mut self.entries.lock().ending;
        let is_open = matches!(known, None | Some(Ending::Exit { status: 0 }));
        if is_open {
            *known = Some(ending);
        }
        is_open
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.entries.lock().ending.clone()
    }

    pub(crate) fn unseen(&self) -> Vec<String> {
        self.entries.lock().unseen.iter().cloned().collect()
    }

    /// The garbage collector starts, on any thread.
    pub fn begin_collection(&self) {
        self.collecting_since_ns.store(host::now_ns(), Relaxed);
    }

    /// It is done.
    pub fn end_collection(&self) {
        let since_ns = self.collecting_since_ns.swap(0, Relaxed);
        if since_ns != 0 {
            self.collecting_ns.fetch_add(host::now_ns().saturating_sub(since_ns), Relaxed);
            self.collections.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn is_collecting(&self) -> bool {
        self.collecting_since_ns.load(Relaxed) != 0
    }

    /// What has come since the last call.
    pub(crate) fn take(&self, now_ns: u64) -> (Notes, Usage) {
        let mut entries = self.entries.lock();
        let (notes, mut usage) =
            (std::mem::take(&mut entries.notes), std::mem::take(&mut entries.usage));
        drop(entries);
        let moved = self
            .collecting_since_ns
            .fetch_update(Relaxed, Relaxed, |it| (it != 0).then_some(it.max(now_ns)));
        let ongoing_ns = moved.map_or(0, |since_ns| now_ns.saturating_sub(since_ns));
        usage.add(Measure::GcUs, (self.collecting_ns.swap(0, Relaxed) + ongoing_ns) / 1000);
        usage.add(Measure::Collections, self.collections.swap(0, Relaxed));
        (notes, usage)
    }
}

impl Entries {
    fn add_unseen(&mut self, text: &str) {
        if self.unseen.len() < MAX_UNSEEN && !self.unseen.contains(text) {
            self.unseen.insert(text.to_owned());
        }
    }
}
