//! What the ranks and readers of one host know of its relay to the others.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use dyn_prof_os::host;

use super::shared_cell::SharedCell;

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
    renewed_ns: AtomicU64,
    watched_ns: AtomicU64,
    gathered_ns: AtomicU64,
    relay: SharedCell<{ 1 << 13 }>,
}

fn is_within(time: &AtomicU64, span: Duration) -> bool {
    let then_ns = time.load(Acquire);
    then_ns != 0 && host::now_ns().abs_diff(then_ns) < span.as_nanos() as u64
}

impl Link {
    pub fn state(&self) -> LinkState {
        match self.renewed_ns.load(Acquire) {
            0 => LinkState::Absent,
            LOST => LinkState::Lost,
            _ if is_within(&self.renewed_ns, STUCK) => LinkState::Up,
            _ => LinkState::Lost,
        }
    }

    pub(crate) fn state_of_relay(&self) -> Option<Vec<u8>> {
        self.relay.read()
    }

    pub(crate) fn keep_state_of_relay(&self, bytes: &[u8]) {
        // None is better than an old one, which would accept a command twice.
        if !self.relay.write(bytes) {
            self.relay.write(b"null");
        }
    }

    pub(crate) fn renew(&self) {
        self.renewed_ns.store(host::now_ns(), Release);
    }

    /// Says whether that is a change.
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

    /// How long ago the other hosts' status was fetched, if ever.
    pub(crate) fn since_gathered(&self) -> Option<Duration> {
        Some(self.gathered_ns.load(Acquire)).filter(|&ns| ns != 0).map(host::since)
    }
}
