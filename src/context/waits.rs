//! Whether a thread waits for a collective's handle, in one call or in a loop of polls.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dyn_prof_os::host;
use parking_lot::Mutex;

use super::boundaries::this_thread;
use super::collectives::Collectives;

/// More CPU time than one turn of such a loop takes, with its sleep. Wall time would not do, since
/// the thread may sleep or lose its core for any length of time.
const MAX_TURN: Duration = Duration::from_micros(250);

#[derive(Default)]
pub struct Waits {
    /// The thread that is in such a call, or 0. Another may have begun to step since.
    waiter: AtomicU64,
    /// The thread's CPU time by which its loop will have asked again, or 0 if it is in none.
    turn_ends_ns: AtomicU64,
    step: AtomicU64,
    awaited: Mutex<Collectives>,
    /// Only the thread itself takes it.
    polls: Mutex<Polls>,
}

#[derive(Default)]
struct Polls {
    /// The line that was last told "not yet", and when its turn ends.
    open: Option<(i32, Duration)>,
    /// The lines that asked again within a turn the time before. One question alone is no loop, but
    /// a loop's first sleep may be its only one.
    loops: BTreeSet<i32>,
}

impl Waits {
    /// On the thread, as `line` gets its answer.
    pub fn note_poll(&self, step: u64, line: i32, handle: Collectives, is_finished: bool) {
        *self.awaited.lock() = handle;
        let (now, mut polls) = (host::thread_time(), self.polls.lock());
        let is_same_step = self.step.swap(step, Relaxed) == step;
        match polls.open {
            Some((line, end)) if is_same_step && now < end => _ = polls.loops.insert(line),
            Some((line, _)) => _ = polls.loops.remove(&line),
            None => {}
        }
        polls.open = (!is_finished).then_some((line, now + MAX_TURN));
        let turn = polls.open.filter(|_| polls.loops.contains(&line));
        self.turn_ends_ns.store(turn.map_or(0, |it| it.1.as_nanos() as u64), Relaxed);
    }

    /// On the thread. A wait ends any loop.
    pub fn wait<T>(&self, handle: Collectives, call: impl FnOnce() -> T) -> T {
        *self.awaited.lock() = handle;
        self.polls.lock().open = None;
        self.turn_ends_ns.store(0, Relaxed);
        self.waiter.store(this_thread(), Relaxed);
        let answer = call();
        let _ = self.waiter.compare_exchange(this_thread(), 0, Relaxed, Relaxed);
        answer
    }

    /// What it last polled or waited for. This never waits.
    pub fn awaited(&self) -> Option<Collectives> {
        self.awaited.try_lock().map(|it| it.clone())
    }

    pub fn is_in_call(&self, thread: u64) -> bool {
        thread != 0 && self.waiter.load(Relaxed) == thread
    }

    /// `id` is the kernel's for the thread.
    pub fn is_polling(&self, id: i32, step: u64) -> bool {
        let turn_end = || Duration::from_nanos(self.turn_ends_ns.load(Relaxed));
        // The end is read again after the clock, since the loop goes on if this thread loses its core.
        !turn_end().is_zero()
            && host::time_of_thread(id).is_some_and(|now| now < turn_end())
            && self.step.load(Relaxed) == step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In step 7, after `answers`, each with its step and its line, and `then`.
    fn is_polling(answers: &[(u64, i32, bool)], then: impl Fn(&Waits)) -> bool {
        // An interrupt counts as the thread's own time, so one try may fail.
        (0..20).any(|_| {
            let waits = Waits::default();
            answers.iter().for_each(|&(step, line, answer)| {
                waits.note_poll(step, line, Collectives::default(), answer)
            });
            then(&waits);
            waits.is_polling(rustix::thread::gettid().as_raw_nonzero().get(), 7)
        })
    }

    #[test]
    fn a_poll_lasts_through_a_sleep_but_not_through_work_an_answer_a_wait_or_the_step() {
        let work = |_: &Waits| {
            let end = host::thread_time() + MAX_TURN;
            while host::thread_time() < end {}
        };
        assert!(is_polling(&[(7, 1, false); 2], |_| std::thread::sleep(4 * MAX_TURN)));
        assert!(!is_polling(&[(7, 1, false); 2], work));
        assert!(!is_polling(&[(7, 1, false), (7, 1, true)], |_| ()));
        assert!(!is_polling(&[(7, 1, false); 2], |waits| waits.wait(Collectives::default(), || ())));
        assert!(!is_polling(&[(6, 1, false); 2], |_| ()));
    }

    #[test]
    fn a_first_question_is_a_poll_only_if_its_line_went_on_asking_the_time_before() {
        assert!(!is_polling(&[(7, 1, false)], |_| ()));
        assert!(!is_polling(&[(6, 1, false), (7, 1, false)], |_| ()));
        assert!(is_polling(&[(6, 1, false), (6, 1, true), (7, 1, false)], |_| ()));
        assert!(!is_polling(&[(6, 1, false), (6, 1, true), (7, 2, false)], |_| ()));
    }
}
