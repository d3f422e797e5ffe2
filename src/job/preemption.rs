//! Saving a rank's captures between a SIGTERM and the death that it brings.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use dyn_prof_monitor::relay;
use dyn_prof_protocol::receipt::Outcome;

use super::desk::Desk;
use super::limits::FINISHED_MIB_PER_SECOND;
use super::stay::{chosen_patience, wait_until};
use super::{Job, Stepper, steady_time};
use crate::controller::StopReason;
use crate::memory::{self, MIB};
use crate::sigterm;

/// How long an ordinary step may take to end, before the capture is stopped within it.
const STEP_GRACE: Duration = Duration::from_millis(500);
/// How long a profiler of one thread waits for that thread to stop it.
const TURN_GRACE: Duration = Duration::from_secs(2);
/// For receipts that have no results to wait for, and for their way between hosts.
const RECEIPT_GRACE: Duration = Duration::from_secs(4);
pub const RETRY: Duration = Duration::from_millis(50);

/// How long results may take, unless the recording is large.
pub fn max_wait() -> Duration {
    patience_for(0)
}

/// The same for a recording of `bytes`. Docker waits 10 s; Slurm, Kubernetes and `torchrun` 30 s.
fn patience_for(bytes: u64) -> Duration {
    let seconds = (bytes as f64 / MIB / FINISHED_MIB_PER_SECOND).clamp(9.0, 21.0);
    chosen_patience().unwrap_or(Duration::from_secs_f64(seconds))
}

impl Job {
    /// Defers SIGTERM for as long as `desk` owes a receipt, and no longer.
    pub(super) fn guard_receipts(&self, desk: &Desk) {
        if self.closed.load(Acquire) {
            return;
        }
        if desk.is_clear() && desk.controller.open_requests().next().is_none() {
            return sigterm::stop_deferring();
        }
        let job = self.this.clone();
        sigterm::defer(
            || patience_for(u64::MAX).saturating_add(RECEIPT_GRACE),
            move || drop(job.upgrade().inspect(|job| job.save_captures())),
        );
    }

    pub fn guard_receipts_again(&self) {
        self.guard_receipts(&self.desk.lock());
    }

    /// Whether its captures have been told to end, since the process is about to die.
    pub fn is_preempted(&self) -> bool {
        self.closing.load(Acquire) && sigterm::is_dying()
    }

    /// Why a request ends as `outcome`, in a rank that takes no more.
    pub(super) fn departure(&self, outcome: Outcome) -> StopReason {
        let what = if sigterm::is_dying() { "got SIGTERM" } else { "exited" };
        StopReason(outcome, format!("the job {what} in step {}", self.member.step()))
    }

    /// Holds the job's thread, so that it neither trains on, runs a handler nor exits otherwise.
    pub fn wait_for_death(&self) {
        let _ = self.backend.wait(&mut || {
            while sigterm::is_dying() {
                std::thread::sleep(RETRY);
            }
            false
        });
    }

    fn save_captures(&self) {
        let started = Instant::now();
        if !sigterm::is_dying() {
            // It outlives the signal, but SIGKILL will follow.
            let stop_reason = StopReason(Outcome::Truncated, "the job got SIGTERM".to_owned());
            return self.at_desk(|desk| desk.controller.cut_short(stop_reason));
        }
        let has_results = self.at_desk(|desk| {
            self.closing.store(true, Release);
            desk.errands.clear();
            desk.controller.cut_short(self.departure(Outcome::Truncated));
            self.catch_up(desk, self.member.step().saturating_add(1));
            self.turn_away(desk);
            desk.has_captures()
        });
        let is_clear = || self.desk.lock().is_clear();
        if has_results {
            let before = self.desk.lock().resident_before_capture();
            let grown = memory::resident().zip(before).map(|(now, then)| now.saturating_sub(then));
            self.stop_capture();
            wait_until(
                patience_for(grown.unwrap_or(0)).saturating_sub(started.elapsed()),
                is_clear,
            );
            self.give_up_on_results();
        }
        let end = Instant::now() + RECEIPT_GRACE;
        wait_until(RECEIPT_GRACE, || is_clear() && !relay::awaits(&self.member));
        while Instant::now() < end && relay::expects_receipts(&self.member, &self.control) {
            std::thread::sleep(RETRY);
        }
        self.log.close();
    }

    /// Ends the running capture: at a boundary, or else within the step, or else without its probe.
    fn stop_capture(&self) {
        let has_stopped = || {
            self.at_desk(|desk| {
                // A thread that is held at a boundary has the capture to itself.
                if desk.pauser.pause_state().pause.is_some_and(|it| it.module.is_none()) {
                    desk.pauser.free(steady_time());
                }
                !desk.is_recording()
            })
        };
        if wait_until(STEP_GRACE.min(max_wait() / 4), has_stopped) {
            return;
        }
        self.aside("dyn-prof-stop", |job| {
            let started = Instant::now();
            while job.desk.lock().is_recording() {
                // If the GIL is never given up, this thread must wait for it with no lock held.
                job.backend.placement();
                if started.elapsed() > (max_wait() / 4).min(TURN_GRACE) {
                    job.process.try_with_stepper(Stepper::take_over_probe);
                }
                job.process.tend();
                std::thread::sleep(RETRY);
            }
        });
        if !wait_until(max_wait() / 2, has_stopped) {
            self.process.try_with_stepper(Stepper::abandon_probe);
        }
    }
}
