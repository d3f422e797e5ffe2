//! What a sender knows of one rank.

use std::time::Duration;

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::status::RankStatus;
use serde::{Deserialize, Serialize};

/// A reader never waits for a writer, so one read of a busy slot can miss its rank.
const LOCAL_GRACE: Duration = Duration::from_millis(200);
/// A network file system can show a host's status before the receipt that was written first.
const REMOTE_GRACE: Duration = Duration::from_secs(3);

/// A rank that a message was sent to. Times count from the sending.
#[derive(Debug, Clone, Default)]
pub struct Recipient {
    /// What it said last.
    pub status: RankStatus,
    /// Whether we see its segment, and not only its host's file in `status/`.
    pub is_local: bool,
    /// Whether it has this control directory, and so does not depend on the job's store.
    pub is_near: bool,
    pub alive: bool,
    /// Why its status does not arrive, if that need not be its own fault.
    pub outage: Option<String>,
    /// Whether it has acted on the message. Its host forgets this, so we remember.
    pub has_received: bool,
    /// Whether it has yet to write a receipt for the message.
    pub is_pending: bool,
    changed_at: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Absent {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub reason: String,
}

impl Absent {
    pub fn new(RankStatus { record, host, .. }: &RankStatus, reason: impl Into<String>) -> Self {
        Self { rank: record.rank, host: host.clone(), pid: record.pid, reason: reason.into() }
    }
}

impl Recipient {
    pub fn new(status: RankStatus, is_local: bool, is_near: bool) -> Self {
        Self { status, is_local, is_near, alive: true, ..Self::default() }
    }

    /// Takes in one poll of the job. `seen` is its status there, and whether it has heard `id`.
    pub fn observe(&mut self, id: &Id, seen: Option<(&RankStatus, bool)>, now: Duration) {
        let before = (self.alive, self.has_received, self.is_pending);
        self.alive = seen.is_some();
        if let Some((status, has_received)) = seen {
            self.is_pending = status.record.pending.contains(id);
            self.has_received |= has_received || self.is_pending;
            self.status.clone_from(status);
        }
        if before != (self.alive, self.has_received, self.is_pending) {
            self.changed_at = now;
        }
    }

    /// Whether it has been the same for so long that its absence or silence is real.
    pub fn is_steady(&self, now: Duration) -> bool {
        now >= self.changed_at + if self.is_local { LOCAL_GRACE } else { REMOTE_GRACE }
    }

    pub fn absent(&self, reason: impl Into<String>) -> Absent {
        Absent::new(&self.status, reason)
    }
}
