//! A capture's [`TimeBudget`] on the real clock, and the count of what it has shed.

use std::time::{Duration, Instant};

use dyn_prof_protocol::message::Origin;
use dyn_prof_protocol::receipt::{Outcome, Receipt, Shed};
use parking_lot::Mutex;

use super::Capture;
use super::time_budget::{TimeBudget, Work};
use crate::exit_timeouts::{exit_timeout, sigterm_timeout};
use crate::sigterm;

/// What torch and our Python take over each call, outside any hold.
const CALL_OVERHEAD: Duration = Duration::from_micros(25);
/// How often the timeout is asked for, since the job may make a group at any time.
const POLL: Duration = Duration::from_millis(50);

/// Why work is shed when the budget has run out.
pub const OUT_OF_TIME: &str = "the job could not be held any longer; ask for fewer calls, values or ranks, or set prof_dir to a faster disk";

/// Keeps a dump or a check within its budget. All their threads share it.
pub struct Throttle {
    capture: Capture,
    began: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    budget: TimeBudget,
    next_poll: Duration,
    /// When the job can wait no longer for the files.
    deadline: Option<Instant>,
    shed: Shed,
    reasons: Vec<&'static str>,
}

/// While this lives, the time counts as holding the job.
pub struct HoldGuard<'a>(&'a Throttle);

impl Throttle {
    pub(crate) fn new(capture: Capture) -> Self {
        Self { capture, began: Instant::now(), state: Mutex::default() }
    }

    /// For each call that the job's threads make to us.
    pub fn hold(&self) -> HoldGuard<'_> {
        self.state.lock().budget.begin_hold(self.began.elapsed());
        HoldGuard(self)
    }

    /// Takes a call that the hooks have seen. If it says no, they must stop recording.
    pub fn goes_on(&self) -> bool {
        let now = self.began.elapsed();
        if now >= self.state.lock().next_poll {
            self.poll();
        }
        self.state.lock().budget.charge(CALL_OVERHEAD);
        if self.left(Work::Hooks).is_zero() {
            let reason = format!("it ended within a step, with the rest uncounted: {OUT_OF_TIME}");
            self.capture.end_early(Outcome::Truncated, reason);
        }
        !self.capture.is_ending_early()
    }

    /// For how long the job's thread, which is about to wait, may do so for `work`.
    pub(crate) fn max_wait(&self, work: Work) -> Duration {
        self.poll();
        self.left(work)
    }

    pub(crate) fn begin_step(&self) {
        self.poll();
        let counts = self.capture.handle.upgrade().map(|rank| rank.collective_counts());
        self.state.lock().budget.begin_step(counts.unwrap_or_default(), self.began.elapsed());
    }

    pub(crate) fn left(&self, work: Work) -> Duration {
        self.state.lock().budget.left(work, self.began.elapsed())
    }

    pub(crate) fn readable_bytes(&self, work: Work) -> usize {
        self.state.lock().budget.readable_bytes(work, self.began.elapsed())
    }

    /// Counts what `count` adds as shed. `why` ends with the remedy.
    pub(crate) fn shed(&self, why: &'static str, count: impl FnOnce(&mut Shed)) {
        let mut state = self.state.lock();
        count(&mut state.shed);
        if !state.reasons.contains(&why) {
            state.reasons.push(why);
        }
    }

    /// The recording is over. Returns the time that finishing has, if the job waits for that.
    pub(crate) fn close(&self) -> Option<Duration> {
        let time = self.state.lock().budget.closing();
        let in_block = time.filter(|_| self.capture.spec().origin == Origin::Block);
        in_block.into_iter().chain(self.time_to_leave()).min().inspect(|time| self.end_in(*time))
    }

    /// Whether the time for finishing is up, so that values that are still queued must be shed.
    pub(crate) fn is_overdue(&self) -> bool {
        if let Some(time) = self.time_to_leave() {
            self.end_in(time);
        }
        self.state.lock().deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// If the job is leaving, the part of its wait for the files that values may take.
    fn time_to_leave(&self) -> Option<Duration> {
        self.capture.handle.upgrade().filter(|rank| rank.is_closing())?;
        if sigterm::is_dying() {
            return Some(sigterm_timeout(0) / 4);
        }
        let peers = self.state.lock().budget.closing().unwrap_or(Duration::MAX);
        Some(peers.min(exit_timeout(self.began.elapsed()) / 2))
    }

    fn end_in(&self, time: Duration) {
        let deadline = &mut self.state.lock().deadline;
        *deadline = deadline.iter().copied().chain(Instant::now().checked_add(time)).min();
    }

    pub(crate) fn fill_receipt(&self, receipt: &mut Receipt) {
        let state = self.state.lock();
        receipt.shed = Some(state.shed);
        if let Some((first, others)) = state.reasons.split_first() {
            receipt.downgrade(Outcome::Truncated, format!("it shed {}: {first}", state.shed));
            receipt.warnings.extend(others.iter().map(|why| format!("some were shed as {why}")));
        }
    }

    /// The backend may need the GIL, so no lock is held meanwhile.
    fn poll(&self) {
        let Some(rank) = self.capture.handle.upgrade() else { return };
        let timeout = rank.collective_timeout();
        let world_size = rank.world_size().unwrap_or(u32::MAX);
        let listed = self.capture.spec().request.ranks().map_or(u32::MAX, |it| it.len() as u32);
        let mut state = self.state.lock();
        state.budget.set_peers(timeout, world_size.min(listed));
        state.next_poll = self.began.elapsed() + POLL;
    }
}

impl Drop for HoldGuard<'_> {
    fn drop(&mut self) {
        self.0.state.lock().budget.end_hold(self.0.began.elapsed());
    }
}
