//! A rank's open business: its controller, and the receipts that it has yet to write.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_monitor::segment::Member;
use dyn_prof_protocol::id::{Id, Ticket};
use dyn_prof_protocol::pause::PauseState;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::status::{RankRecord, State};

use super::errands::Errand;
use super::limits::MemoryBudget;
use crate::controller::{QueuedRequest, Controller, Discard, Pauser};
use crate::{Capture, Placement};

/// As many as fit in a slot.
const SHOWN_DEBTS: usize = 32;

/// A request that has left the controller, and has no receipt on disk yet.
struct Debt {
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
    receipt: Box<Receipt>,
    since: Instant,
    /// How long it ran.
    took: Duration,
}

#[derive(Default)]
pub struct Desk {
    pub controller: Controller,
    pub pauser: Pauser,
    /// Whether the backend reports modules to the pauser.
    pub follows_modules: bool,
    pub discard: Discard,
    /// Whether the rank is ready to skip the updates that `discard` names.
    pub guards_updates: bool,
    /// Whether the watchpoints are judging a step that has ended.
    pub is_ending_step: bool,
    /// The next ticket to read.
    pub cursor: Ticket,
    /// Whether the rank came from the backend, and is therefore final.
    pub is_placed: bool,
    /// Work for the job's own thread.
    pub errands: Vec<Errand>,
    /// The running capture, and what it may use.
    pub budget: Option<(Capture, MemoryBudget)>,
    /// Whether there are watchpoints, or hooks of theirs.
    pub is_watching: bool,
    resident_before_last: Option<u64>,
    world_size: Option<u32>,
    job_id: Option<u64>,
    /// The step at which to ask the backend for the rank again, and the steps to wait after that.
    next_placing: (u64, u64),
    debts: Vec<Debt>,
    outcomes: BTreeMap<Outcome, u64>,
    error: Option<String>,
    published: Option<RankRecord>,
}

impl Desk {
    pub fn new(placement: Placement) -> Self {
        let mut desk = Self::default();
        desk.place(placement);
        let job_id = std::env::var("SLURM_JOB_ID").ok().and_then(|id| id.parse().ok());
        Self { is_placed: false, job_id, ..desk }
    }

    pub fn placement(&self) -> Placement {
        Placement { rank: self.controller.rank, world_size: self.world_size }
    }

    pub fn place(&mut self, placement: Placement) {
        (self.controller.rank, self.world_size, self.is_placed) =
            (placement.rank, placement.world_size, true);
    }

    pub fn owe(&mut self, id: &Id) {
        let (id, (queued, finishing, raw_trace)) = (id.clone(), Default::default());
        self.debts.push(Debt { id, claimed: false, exporting: false, queued, finishing, raw_trace });
    }

    /// Takes on a capture as it starts, so that it is owed at every moment until its receipt.
    pub fn begin(&mut self, queued: &Arc<QueuedRequest>) {
        self.owe(&queued.id);
        self.update(&queued.id, |debt| (debt.exporting, debt.queued) = (true, Some(queued.clone())));
    }

    /// Starts the clock on a capture that has stopped.
    pub fn finish(&mut self, receipt: &Receipt, took: Duration) {
        self.resident_before_last = self.resident_before_capture();
        self.budget = None;
        let finishing =
            Finishing { receipt: Box::new(receipt.clone()), since: Instant::now(), took };
        self.update(&receipt.id, |debt| (debt.queued, debt.finishing) = (None, Some(finishing)));
    }

    pub fn exported(&mut self, id: &Id, raw_trace: Option<PathBuf>) {
        self.update(id, |debt| (debt.exporting, debt.raw_trace) = (false, raw_trace));
    }

    pub fn take_raw_trace(&mut self, id: &Id) -> Option<PathBuf> {
        self.update(id, |debt| debt.raw_trace.take())?
    }

    /// Whether the caller is the one to write the receipt of `id`.
    pub fn claim(&mut self, id: &Id) -> bool {
        self.update(id, |debt| !std::mem::replace(&mut debt.claimed, true)).unwrap_or(false)
    }

    pub fn settle(&mut self, id: &Id, outcome: Outcome, error: Option<String>) {
        self.debts.retain(|debt| debt.id != *id);
        *self.outcomes.entry(outcome).or_default() += 1;
        self.error = error;
    }

    fn update<T>(&mut self, id: &Id, change: impl FnOnce(&mut Debt) -> T) -> Option<T> {
        self.debts.iter_mut().find(|debt| debt.id == *id).map(change)
    }

    /// Whether the backend is still busy with a capture that no longer runs.
    pub fn is_exporting(&self) -> bool {
        let running = self.controller.status().capture;
        self.debts.iter().any(|debt| debt.exporting && Some(&debt.id) != running.as_ref())
    }

    pub fn is_clear(&self) -> bool {
        self.debts.is_empty()
    }

    /// Whether any receipt that it owes may come with results.
    pub fn has_captures(&self) -> bool {
        self.debts.iter().any(|debt| debt.queued.is_some() || debt.finishing.is_some())
    }

    /// The process's memory as the running or else the last capture began.
    pub fn resident_before_capture(&self) -> Option<u64> {
        self.budget.as_ref().map(|it| it.1.resident_at_start()).or(self.resident_before_last)
    }

    /// Whether a capture has yet to be stopped.
    pub fn is_recording(&self) -> bool {
        self.debts.iter().any(|debt| debt.queued.is_some())
    }

    /// Receipts for all the captures, since the process cannot wait for them any longer.
    pub fn give_up(&mut self) -> Vec<Receipt> {
        let stuck = self.debts.iter().filter_map(|debt| debt.queued.as_ref()).map(|queued| {
            let mut receipt = Receipt::new(queued.id.clone(), &queued.spec, self.controller.rank);
            receipt.fall_short(Outcome::Failed, "gave up on stopping the backend");
            receipt
        });
        let stuck: Vec<_> = stuck.collect();
        [stuck, self.overdue(|_| Duration::ZERO)].concat()
    }

    /// The longest that any capture now being finished ran.
    pub fn longest_capture(&self) -> Duration {
        self.debts
            .iter()
            .filter_map(|debt| Some(debt.finishing.as_ref()?.took))
            .max()
            .unwrap_or_default()
    }

    /// Receipts for the captures that have been finishing for longer than `max_wait` gives them.
    pub fn overdue(&mut self, max_wait: impl Fn(Duration) -> Duration) -> Vec<Receipt> {
        let unclaimed = self.debts.iter_mut().filter(|debt| !debt.claimed);
        unclaimed
            .filter_map(|debt| {
                let Finishing { mut receipt, since, .. } =
                    debt.finishing.take_if(|it| it.since.elapsed() >= max_wait(it.took))?;
                let stuck = if debt.exporting {
                    "the backend's export"
                } else {
                    "the disk that results go to"
                };
                let reason = format!("gave up on {stuck} after {} s", since.elapsed().as_secs());
                receipt.fall_short(Outcome::Failed, reason);
                Some(*receipt)
            })
            .collect()
    }

    /// Puts off the next look for the rank until the job is twice as old, so that looks cost nothing.
    pub fn put_off_placing(&mut self, step: u64) {
        if step >= self.next_placing.0 {
            let wait = self.next_placing.1.max(1);
            self.next_placing = (step.saturating_add(wait), wait.saturating_mul(2));
        }
    }

    pub fn wake_step(&self) -> u64 {
        let placing = if self.is_placed { u64::MAX } else { self.next_placing.0 };
        let planned = self.controller.wake_step().min(self.pauser.wake_step()).min(placing);
        let planned = planned.min(self.discard.wake_step());
        if self.errands.is_empty() && !self.is_watching && !self.follows_modules {
            planned
        } else {
            0
        }
    }

    pub fn record(&self) -> RankRecord {
        let status = self.controller.status();
        let debts = self.debts.iter().rev().map(|debt| &debt.id);
        let mut owes: Vec<_> =
            self.controller.open_requests().chain(debts).take(SHOWN_DEBTS).cloned().collect();
        owes.sort();
        owes.dedup();
        RankRecord {
            rank: self.controller.rank,
            world_size: self.world_size,
            pid: std::process::id(),
            job_id: self.job_id,
            status: if self.pauser.is_held() { State::Paused } else { status.state },
            start_step: status.start_step,
            stop_step: status.stop_step,
            capture: status.capture,
            exporting: self.is_exporting(),
            owes,
            outcomes: self.outcomes.clone(),
            error: self.error.clone(),
            heard: self.cursor,
            pause_state: PauseState {
                guards_updates: self.guards_updates,
                ..self.pauser.pause_state()
            },
        }
    }

    /// Shows the record to other processes, if it has changed.
    pub fn publish(&mut self, member: &Member) {
        let record = self.record();
        if self.published.as_ref() != Some(&record) {
            member.publish(self.published.insert(record));
        }
    }

    /// Makes the next [`publish`](Self::publish) write, changed or not.
    pub fn forget_published(&mut self) {
        self.published = None;
    }
}
