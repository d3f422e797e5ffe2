//! What a rank's status is made of. One lock guards it, so that other processes see it consistent.

use std::collections::BTreeMap;

use dyn_prof_monitor::segment::Member;
use dyn_prof_protocol::id::Ticket;
use dyn_prof_protocol::pause::PauseState;
use dyn_prof_protocol::status::{RankRecord, State};

use super::boundary_calls::BoundaryCall;
use super::pending::PendingReceipts;
use crate::backend::Placement;
use crate::capture::{Capture, MemoryBudget};
use crate::controller::{Controller, PauseClock};

/// How many open requests fit in a slot.
const MAX_SHOWN: usize = 32;

#[derive(Default)]
pub struct RankState {
    pub controller: Controller,
    pub receipts: PendingReceipts,
    /// Whether the rank, which the controller has, came from the backend and not the environment.
    pub is_placed: bool,
    world_size: Option<u32>,
    job_id: Option<u64>,
    is_provisional: bool,
    /// The step at which to ask the backend for the rank again, and the steps to wait after that.
    next_lookup: (u64, u64),
    /// The running capture, and what it may use.
    pub memory_budget: Option<(Capture, MemoryBudget)>,
    /// The process's memory as the running or else the last capture began.
    pub resident_before_capture: Option<u64>,
    /// The pause service keeps these two up to date.
    pub pause_state: PauseState,
    pub clock: PauseClock,
    /// The next ticket to read.
    pub cursor: Ticket,
    pub calls: Vec<BoundaryCall>,
    wake_steps: BTreeMap<&'static str, u64>,
    /// What other processes see, unless the segment was damaged.
    pub published: Option<RankRecord>,
}

impl RankState {
    pub fn new(placement: Placement, is_provisional: bool) -> Self {
        let mut state = Self { is_provisional, ..Self::default() };
        state.place(placement);
        state.job_id = std::env::var("SLURM_JOB_ID").ok().and_then(|id| id.parse().ok());
        state
    }

    pub fn placement(&self) -> Placement {
        Placement { rank: self.controller.rank, world_size: self.world_size }
    }

    pub fn place(&mut self, placement: Placement) {
        (self.controller.rank, self.world_size) = (placement.rank, placement.world_size);
    }

    /// Puts off the next lookup until the job is twice as old, so that lookups cost nothing.
    pub fn postpone_lookup(&mut self, step: u64) {
        if step >= self.next_lookup.0 {
            let wait = self.next_lookup.1.max(1);
            self.next_lookup = (step.saturating_add(wait), wait.saturating_mul(2));
        }
    }

    pub fn is_paused(&self) -> bool {
        self.pause_state.pause.is_some()
    }

    /// Whether the backend is still busy with a capture that no longer runs.
    pub fn is_exporting(&self) -> bool {
        self.receipts.is_exporting(self.controller.status().capture.as_ref())
    }

    /// Sets the first step whose boundary `service` needs to see. Idle steps call no service.
    pub fn wake_at(&mut self, service: &'static str, step: Option<u64>) {
        self.wake_steps.insert(service, step.unwrap_or(u64::MAX));
    }

    /// The first step whose boundary anything needs to see.
    pub fn wake_step(&self) -> u64 {
        let lookup = if self.is_placed { u64::MAX } else { self.next_lookup.0 };
        let planned = self.controller.wake_step().min(lookup);
        if self.calls.is_empty() {
            self.wake_steps.values().copied().fold(planned, u64::min)
        } else {
            0
        }
    }

    pub fn record(&self) -> RankRecord {
        let status = self.controller.status();
        let stopped = self.receipts.newest_first();
        let mut pending: Vec<_> =
            self.controller.open_requests().chain(stopped).take(MAX_SHOWN).cloned().collect();
        pending.sort();
        pending.dedup();
        RankRecord {
            rank: self.controller.rank,
            world_size: self.world_size,
            pid: std::process::id(),
            job_id: self.job_id,
            is_provisional: self.is_provisional,
            status: if self.is_paused() { State::Paused } else { status.state },
            start_step: status.start_step,
            stop_step: status.stop_step,
            capture: status.capture,
            exporting: self.is_exporting(),
            pending,
            outcomes: self.receipts.outcomes.clone(),
            error: self.receipts.error.clone(),
            cursor: self.cursor,
            pause_state: self.pause_state.clone(),
        }
    }

    /// Shows the record to other processes, if it has changed.
    pub fn publish(&mut self, member: &Member) {
        let record = self.record();
        if self.published.as_ref() != Some(&record) {
            member.publish(self.published.insert(record));
        }
    }
}
