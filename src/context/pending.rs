//! The requests that have left the controller and have no receipt on disk yet.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::receipt::{Outcome, Receipt};

use crate::controller::QueuedRequest;

#[derive(Default)]
pub struct PendingReceipts {
    pending: Vec<Pending>,
    /// Of the receipts that have been written.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// Why the latest one could not be written.
    pub error: Option<String>,
}

struct Pending {
    id: Id,
    /// Whether a thread is writing the receipt.
    claimed: bool,
    exporting: bool,
    /// What was asked, from the start of its capture until that has stopped.
    queued: Option<Arc<QueuedRequest>>,
    finishing: Option<Finishing>,
    /// What its backend has exported.
    raw_trace: Option<PathBuf>,
}

/// A capture that is being finished.
struct Finishing {
    /// What to answer if it takes too long.
    receipt: Receipt,
    since: Instant,
    /// How long it ran.
    took: Duration,
}

impl PendingReceipts {
    /// A capture is added with `queued` as it starts, so that it is pending at every moment until
    /// its receipt. A request that never ran is added without.
    pub fn add(&mut self, id: &Id, queued: Option<Arc<QueuedRequest>>) {
        self.pending.push(Pending {
            id: id.clone(),
            claimed: false,
            exporting: queued.is_some(),
            queued,
            finishing: None,
            raw_trace: None,
        });
    }

    /// Starts the clock on a capture that has stopped.
    pub fn finish(&mut self, receipt: &Receipt, took: Duration) {
        let finishing = Finishing { receipt: receipt.clone(), since: Instant::now(), took };
        self.update(&receipt.id, |entry| (entry.queued, entry.finishing) = (None, Some(finishing)));
    }

    pub fn exported(&mut self, id: &Id, raw_trace: Option<PathBuf>) {
        self.update(id, |entry| (entry.exporting, entry.raw_trace) = (false, raw_trace));
    }

    pub fn take_raw_trace(&mut self, id: &Id) -> Option<PathBuf> {
        self.update(id, |entry| entry.raw_trace.take())?
    }

    /// Whether the caller is the one to write the receipt of `id`.
    pub fn claim(&mut self, id: &Id) -> bool {
        self.update(id, |entry| !std::mem::replace(&mut entry.claimed, true)).unwrap_or(false)
    }

    pub fn complete(&mut self, id: &Id, outcome: Outcome, error: Option<String>) {
        self.pending.retain(|entry| entry.id != *id);
        *self.outcomes.entry(outcome).or_default() += 1;
        self.error = error;
    }

    fn update<T>(&mut self, id: &Id, change: impl FnOnce(&mut Pending) -> T) -> Option<T> {
        self.pending.iter_mut().find(|entry| entry.id == *id).map(change)
    }

    /// Whether the backend is still busy with a capture other than the `running` one.
    pub fn is_exporting(&self, running: Option<&Id>) -> bool {
        self.pending.iter().any(|entry| entry.exporting && Some(&entry.id) != running)
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Id> {
        self.pending.iter().rev().map(|entry| &entry.id)
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Whether any of them may come with results.
    pub fn has_captures(&self) -> bool {
        self.pending.iter().any(|entry| entry.queued.is_some() || entry.finishing.is_some())
    }

    /// Whether a capture has yet to be stopped.
    pub fn is_recording(&self) -> bool {
        self.pending.iter().any(|entry| entry.queued.is_some())
    }

    /// Receipts for all the captures, since the process cannot wait for them any longer.
    pub fn give_up(&mut self, rank: u32) -> Vec<Receipt> {
        let stuck = self.pending.iter().filter_map(|entry| entry.queued.as_ref()).map(|queued| {
            let mut receipt = Receipt::new(queued.id.clone(), &queued.spec, rank);
            receipt.downgrade(Outcome::Failed, "gave up on stopping the backend");
            receipt
        });
        let stuck: Vec<_> = stuck.collect();
        [stuck, self.overdue(|_| Duration::ZERO)].concat()
    }

    /// The longest that any capture now being finished ran.
    pub fn longest_capture(&self) -> Duration {
        self.pending
            .iter()
            .filter_map(|entry| Some(entry.finishing.as_ref()?.took))
            .max()
            .unwrap_or_default()
    }

    /// Receipts for the captures that have been finishing for longer than `max_wait` gives them.
    pub fn overdue(&mut self, max_wait: impl Fn(Duration) -> Duration) -> Vec<Receipt> {
        let unclaimed = self.pending.iter_mut().filter(|entry| !entry.claimed);
        unclaimed
            .filter_map(|entry| {
                let Finishing { mut receipt, since, .. } =
                    entry.finishing.take_if(|it| it.since.elapsed() >= max_wait(it.took))?;
                let stuck = if entry.exporting {
                    "the backend's export"
                } else {
                    "the disk that results go to"
                };
                let reason = format!("gave up on {stuck} after {} s", since.elapsed().as_secs());
                receipt.downgrade(Outcome::Failed, reason);
                Some(receipt)
            })
            .collect()
    }
}
