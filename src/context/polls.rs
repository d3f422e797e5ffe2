//! Whether the stepping thread is in a loop that asks if a collective has finished.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use dyn_prof_os::host;

/// More CPU time than one turn of such a loop takes, with its sleep. Wall time would not do, since
/// the thread may sleep or lose its core for any length of time.
const MAX_TURN: Duration = Duration::from_micros(250);

#[derive(Default)]
pub struct Polls {
    /// The thread's CPU time when it was last told "not yet". 0 once it is told otherwise.
    unfinished_at_ns: AtomicU64,
    step: AtomicU64,
    /// Whether it asked again within a turn the time before. One question alone is no loop, but a
    /// loop's first sleep may be its only one.
    asks_again: AtomicBool,
}

impl Polls {
    /// On the stepping thread, as it gets its answer.
    pub fn note(&self, step: u64, is_finished: bool) {
        let now = host::thread_time();
        if let Some(is_in_turn) = self.is_in_turn(step, now) {
            self.asks_again.store(is_in_turn, Relaxed);
        }
        self.step.store(step, Relaxed);
        self.unfinished_at_ns.store(if is_finished { 0 } else { now.as_nanos() as u64 }, Relaxed);
    }

    /// `id` is the kernel's for the stepping thread.
    pub fn is_polling(&self, id: i32, step: u64) -> bool {
        // The clock is read before the answer, since the loop goes on if this thread loses its core.
        self.asks_again.load(Relaxed)
            && host::time_of_thread(id).and_then(|now| self.is_in_turn(step, now)) == Some(true)
    }

    /// `None` unless the last answer was "not yet".
    fn is_in_turn(&self, step: u64, now: Duration) -> Option<bool> {
        let then = Duration::from_nanos(self.unfinished_at_ns.load(Relaxed));
        (!then.is_zero()).then(|| self.step.load(Relaxed) == step && now < then + MAX_TURN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In step 7, after `answers`, each with its step, and `then`.
    fn is_polling(answers: &[(u64, bool)], then: impl Fn()) -> bool {
        // An interrupt counts as the thread's own time, so one try may fail.
        (0..20).any(|_| {
            let polls = Polls::default();
            answers.iter().for_each(|&(step, is_finished)| polls.note(step, is_finished));
            then();
            polls.is_polling(rustix::thread::gettid().as_raw_nonzero().get(), 7)
        })
    }

    #[test]
    fn a_poll_lasts_through_a_sleep_but_not_through_work_an_answer_or_the_step() {
        let work = || {
            let end = host::thread_time() + MAX_TURN;
            while host::thread_time() < end {}
        };
        assert!(is_polling(&[(7, false); 2], || std::thread::sleep(4 * MAX_TURN)));
        assert!(!is_polling(&[(7, false); 2], work));
        assert!(!is_polling(&[(7, false), (7, true)], || ()));
        assert!(!is_polling(&[(6, false); 2], || ()));
    }

    #[test]
    fn a_first_question_is_a_poll_only_if_the_thread_went_on_asking_the_time_before() {
        assert!(!is_polling(&[(7, false)], || ()));
        assert!(!is_polling(&[(6, false), (7, false)], || ()));
        assert!(is_polling(&[(6, false), (6, true), (7, false)], || ()));
    }
}
