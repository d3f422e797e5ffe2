//! The way from a host's recorders to its history file.
//!
//! Each batch is a whole [`History`], so any process can write any of them. One that is written
//! twice does no harm, since a reader takes each stretch of time once.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use dyn_prof_analysis::history::History;
use dyn_prof_os::host;
use dyn_prof_protocol::id::Ticket;
use dyn_prof_protocol::request::RecorderLevel;

use super::message_ring::MessageRing;

const WORDS: usize = 1 << 16;
type Batches = MessageRing<1024, WORDS>;

#[repr(C, align(128))]
pub struct HistoryQueue {
    batches: Batches,
    /// The first batch that is not in a file yet.
    unwritten: AtomicU32,
    /// As `rules.json` has it.
    level: AtomicU32,
    /// Not 0 if a batch should not wait until it is due.
    is_hurried: AtomicU32,
    /// How often the recorders have been called on to hand over at once.
    calls: AtomicU64,
    /// The number in the name of the file that is being written, or 0.
    file: AtomicU64,
}

impl HistoryQueue {
    pub const MAX_BATCH_BYTES: usize = 64 << 10;

    /// Adds `batch`, unless that could overwrite one that is not in a file yet.
    pub fn post(&self, batch: &[u8]) -> bool {
        self.has_room() && self.batches.post(batch).is_some()
    }

    /// The margin is for others who post at the same moment.
    pub fn has_room(&self) -> bool {
        self.fullness() < 0.6
    }

    /// Whether its batches should be written before they are due.
    pub fn is_filling(&self) -> bool {
        self.fullness() > 0.3
    }

    /// Has the writer come soon, since the job may be about to be killed.
    pub fn hurry(&self) {
        self.is_hurried.store(1, Release);
    }

    pub(crate) fn take_hurry(&self) -> bool {
        self.is_hurried.swap(0, AcqRel) != 0
    }

    fn fullness(&self) -> f64 {
        self.batches.fullness(self.unwritten.load(Acquire))
    }

    /// All that it still holds, in a file or not.
    pub fn recent(&self) -> impl Iterator<Item = History> {
        let head = self.batches.head();
        self.between(head.wrapping_add(1), head)
    }

    /// Gives `write` the batches that are not in a file yet, if there are any.
    pub fn drain<E>(
        &self,
        write: impl FnOnce(&mut dyn Iterator<Item = History>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (from, head) = (self.unwritten.load(Acquire), self.batches.head());
        if from != head {
            write(&mut self.between(from, head))?;
            let _ = self.unwritten.compare_exchange(from, head, AcqRel, Acquire);
        }
        Ok(())
    }

    fn between(&self, from: Ticket, to: Ticket) -> impl Iterator<Item = History> {
        Batches::tickets(from, to).filter_map(|it| History::from_bytes(&self.batches.read(it)?))
    }

    pub fn level(&self) -> RecorderLevel {
        RecorderLevel::from_repr(self.level.load(Relaxed)).unwrap_or_default()
    }

    pub fn set_level(&self, level: RecorderLevel) {
        self.level.store(level as u32, Relaxed);
    }

    /// The number of the latest call for batches.
    pub fn latest_call(&self) -> u64 {
        self.calls.load(Acquire)
    }

    pub(super) fn call(&self) -> u64 {
        self.calls.fetch_add(1, AcqRel).wrapping_add(1)
    }

    /// The number of the file to append to. Numbers rise, and are the time in microseconds.
    pub fn file(&self) -> u64 {
        let _ = self.file.compare_exchange(0, now_us(), AcqRel, Acquire);
        self.file.load(Acquire)
    }

    pub(crate) fn begin_file(&self) {
        self.file.store(now_us().max(self.file().saturating_add(1)), Release);
    }
}

fn now_us() -> u64 {
    host::wall_time().as_micros() as u64
}
