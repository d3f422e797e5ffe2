//! What the ranks and readers of one host know of its relay to the others.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use crate::host;

/// A relay that is silent for this long is stuck, and ranks no longer wait for it.
const STUCK: Duration = Duration::from_secs(5);
/// How long after a reader's last look the relay keeps the other hosts' status fresh.
const WATCHED: Duration = Duration::from_secs(2);
/// In place of the time of the last renewal.
const LOST: u64 = u64::MAX;

/// Whether a host is in touch with the job's other hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkState {
    /// It never was: the job has no store, or no other hosts.
    Absent,
    /// It is.
    Up,
    /// It was, or has tried to be.
    Lost,
}

/// Times are on the monotonic clock, and 0 is never.
#[repr(C, align(128))]
pub struct Link {
    /// The host's number in the store.
    seat: AtomicU64,
    /// The last request that was read from the store.
    cursor: AtomicU64,
    renewed_ns: AtomicU64,
    watched_ns: AtomicU64,
    gathered_ns: AtomicU64,
}

fn is_within(time: &AtomicU64, span: Duration) -> bool {
    let then_ns = time.load(Acquire);
    then_ns != 0 && host::now_ns().abs_diff(then_ns) < span.as_nanos() as u64
}

impl Link {
    /// Whether the host is in touch.
    pub fn state(&self) -> LinkState {
        match self.renewed_ns.load(Acquire) {
            0 => LinkState::Absent,
            LOST => LinkState::Lost,
            _ if is_within(&self.renewed_ns, STUCK) => LinkState::Up,
            _ => LinkState::Lost,
        }
    }

    /// How far the host had read from `seat`, if that is recent.
    pub(crate) fn cursor(&self, seat: u32) -> Option<u32> {
        let is_recent = self.seat.load(Acquire) == u64::from(seat) && self.state() == LinkState::Up;
        is_recent.then(|| self.cursor.load(Acquire) as u32)
    }

    pub(crate) fn renew(&self, seat: u32, cursor: u32) {
        self.cursor.store(cursor.into(), Release);
        self.renewed_ns.store(host::now_ns(), Release);
        self.seat.store(seat.into(), Release);
    }

    /// Says whether this is news.
    pub(crate) fn lose(&self) -> bool {
        self.renewed_ns.swap(LOST, AcqRel) != LOST
    }

    /// Asks for the other hosts' status.
    pub(crate) fn watch(&self) {
        self.watched_ns.store(host::now_ns(), Release);
    }

    pub(crate) fn is_watched(&self) -> bool {
        is_within(&self.watched_ns, WATCHED)
    }

    pub(crate) fn note_gathered(&self) {
        self.gathered_ns.store(host::now_ns(), Release);
    }

    pub(crate) fn has_gathered_within(&self, span: Duration) -> bool {
        is_within(&self.gathered_ns, span)
    }
}
