//! What is where in a segment. Any change here or to a message needs a new [`VERSION`].
//!
//! Every field is an atomic integer, so any bytes at all are a valid segment, and all zeros is an
//! empty one. Readers trust no value.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dyn_prof_os::host;
use dyn_prof_protocol::overdue;
use dyn_prof_protocol::status::median;

use super::ballot::Counter;
use super::history_queue::HistoryQueue;
use super::link::Link;
use super::message_ring::MessageRing;
use super::shared_cell::SharedCell;

/// Part of a segment's name, so that builds with different layouts never meet.
pub const VERSION: u32 = 4;
/// How many processes of one host can join a job.
pub const SLOTS: usize = 256;
pub const STEP_TIMES: usize = 128;
/// How many of them make the median: few enough to follow a change of speed.
const RECENT_STEPS: usize = 15;

/// 64 messages in 2 MiB, which is room for the largest request.
pub type Messages = MessageRing<64, { 1 << 18 }>;

#[repr(C)]
pub struct Layout {
    pub messages: Messages,
    /// Enough cells that the few ballots in use at one time all but never share one.
    pub ballots: [AtomicU64; 4096],
    pub lease: Lease,
    pub link: Link,
    pub history: HistoryQueue,
    /// A `JobRecord`.
    pub job: SharedCell<1024>,
    pub slots: [Slot; SLOTS],
}

/// Who is the monitor.
#[repr(C, align(128))]
pub struct Lease {
    /// The holder's token. It counts while the holder's slot is locked and its heart beats.
    pub holder: AtomicU64,
    pub heartbeat_ns: AtomicU64,
}

/// One process's part, on cache lines of its own.
#[repr(C, align(128))]
pub struct Slot {
    /// The token of the process that has, or last had, the slot's lock.
    pub token: AtomicU64,
    pub step: Counter,
    pub stepped_ns: AtomicU64,
    /// The time of step N is at `(N + 1) % STEP_TIMES`. 0 is none.
    pub step_times_ns: [AtomicU64; STEP_TIMES],
    /// The last of the [queue's](HistoryQueue) calls for batches that it has answered.
    pub history_call: AtomicU64,
    /// When the recorder last found a reason for its long step, such as that it is an idle server.
    pub excused_ns: AtomicU64,
    /// A `MemoryUse`. 0 is none.
    pub memory: [AtomicU64; 4],
    /// A `RankRecord`.
    pub record: SharedCell<256>,
}

impl Slot {
    /// The times of up to `count` of the latest steps, oldest first.
    pub fn step_times(&self, count: usize) -> Vec<Duration> {
        let newest = self.step.get() as usize % STEP_TIMES;
        let (newer, older) = self.step_times_ns.split_at(newest + 1);
        let times = older.iter().chain(newer).skip(STEP_TIMES.saturating_sub(count));
        times.map(|ns| ns.load(Relaxed)).filter(|&ns| ns > 0).map(Duration::from_nanos).collect()
    }

    /// The median time of the recent steps.
    pub fn step_time(&self) -> Option<Duration> {
        median(self.step_times(RECENT_STEPS))
    }

    /// Whether the current step is long overdue.
    pub fn is_overdue(&self) -> bool {
        let in_step = host::since(self.stepped_ns.load(Relaxed).max(self.excused_ns.load(Relaxed)));
        overdue::is_overdue(in_step, self.step_times(RECENT_STEPS))
    }

    /// Whether its step has lately had a reason to be long.
    pub fn is_excused(&self) -> bool {
        let excused_ns = self.excused_ns.load(Relaxed);
        excused_ns > self.stepped_ns.load(Relaxed) && host::since(excused_ns) < overdue::FLOOR
    }
}
