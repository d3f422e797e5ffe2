//! Saving a rank's captures between a SIGTERM and the death that it brings.

use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use dyn_prof_monitor::relay;
use dyn_prof_os::host::wait_until;
use dyn_prof_protocol::receipt::Outcome;

use super::{Rank, STEPPER_TIMEOUT, Stepper};
use crate::context::steady_time;
use crate::controller::StopReason;
use crate::exit_timeouts::{RECEIPT_GRACE, sigterm_timeout};
use crate::{memory, sigterm};

/// How long an ordinary step may take to end, before the capture is stopped within it.
const STEP_GRACE: Duration = Duration::from_millis(500);
/// How long a profiler of one thread waits for that thread to stop it.
const OWNER_GRACE: Duration = Duration::from_secs(2);
pub const RETRY: Duration = Duration::from_millis(50);

impl Rank {
    /// Why a request ends as `outcome`, in a rank that takes no more.
    pub(super) fn exit_reason(&self, outcome: Outcome) -> StopReason {
        let what =
            if sigterm::is_dying() && !sigterm::is_exiting() { "got SIGTERM" } else { "exited" };
        StopReason(outcome, format!("the job {what} in step {}", self.context.step()))
    }

    /// Holds the job's thread, so that it neither trains on, runs a handler nor exits otherwise.
    pub fn wait_for_death(&self) {
        let _ = self.context.runtime.wait(&mut || {
            while sigterm::is_dying() {
                std::thread::sleep(RETRY);
            }
            false
        });
    }

    pub(super) fn save_captures(&self) {
        let started = Instant::now();
        if !sigterm::is_dying() {
            // It outlives the signal, but SIGKILL will follow.
            let stop_reason = StopReason(Outcome::Truncated, "the job got SIGTERM".to_owned());
            return self.context.update(|state| state.controller.cut_short(stop_reason));
        }
        let has_results = self.context.update(|state| {
            self.context.closing.store(true, Release);
            state.calls.clear();
            state.controller.cut_short(self.exit_reason(Outcome::Truncated));
            self.catch_up(state, self.context.step().saturating_add(1));
            self.dismiss_waiting(state);
            state.receipts.has_captures()
        });
        if !sigterm::is_exiting() {
            self.note_signal(libc::SIGTERM);
        }
        let is_answered = || self.context.state.lock().receipts.is_empty();
        if has_results {
            let before = self.context.state.lock().resident_before_capture;
            let grown = memory::resident().zip(before).map(|(now, then)| now.saturating_sub(then));
            self.stop_capture();
            wait_until(
                sigterm_timeout(grown.unwrap_or(0)).saturating_sub(started.elapsed()),
                is_answered,
            );
            self.give_up_on_results();
        }
        let end = Instant::now() + RECEIPT_GRACE;
        wait_until(RECEIPT_GRACE, || is_answered() && !relay::awaits(&self.context.member));
        while Instant::now() < end
            && relay::expects_receipts(&self.context.member, &self.context.control)
        {
            std::thread::sleep(RETRY);
        }
        self.context.log.close();
    }

    /// Ends the running capture: at a boundary, or else within the step, or else without its probe.
    fn stop_capture(&self) {
        let has_stopped = || {
            self.context.update(|state| {
                // A thread that is held at a boundary has the capture to itself.
                if state.pause_state.pause.as_ref().is_some_and(|it| it.module.is_none()) {
                    self.services.pause.edit(state, |pauser| pauser.free(steady_time()));
                }
                !state.receipts.is_recording()
            })
        };
        if wait_until(STEP_GRACE.min(sigterm_timeout(0) / 4), has_stopped) {
            return;
        }
        self.spawn("dyn-prof-stop", |rank| {
            let started = Instant::now();
            while rank.context.state.lock().receipts.is_recording() {
                // If the GIL is never given up, this thread must wait for it with no lock held.
                rank.context.backend.placement();
                if started.elapsed() > (sigterm_timeout(0) / 4).min(OWNER_GRACE) {
                    rank.stepper.try_with_stepper(STEPPER_TIMEOUT, Stepper::take_over_probe);
                }
                rank.poll_capture();
                std::thread::sleep(RETRY);
            }
        });
        if !wait_until(sigterm_timeout(0) / 2, has_stopped) {
            self.stepper.try_with_stepper(STEPPER_TIMEOUT, Stepper::abandon_probe);
        }
    }
}
