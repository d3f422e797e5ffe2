//! The job's callbacks on collectives' futures. A wait for such a handle lasts until they return.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::boundaries::this_thread;
use super::waits::{Collectives, Waits};

/// Gloo runs a group's collectives on so many threads, and their callbacks too.
const GLOO_THREADS: usize = 2;

/// Those that are running, on any thread, oldest first.
#[derive(Default)]
pub struct Callbacks(Mutex<Vec<Running>>);

struct Running {
    /// As Python and the kernel know it.
    thread: (u64, i32),
    after: Collectives,
    /// The thread's, since a callback may wait for a collective in turn, as PowerSGD's stages do.
    waits: Arc<Waits>,
}

impl Callbacks {
    pub fn run<T>(&self, after: Collectives, call: impl FnOnce() -> T) -> T {
        let thread = (this_thread(), rustix::thread::gettid().as_raw_nonzero().get());
        let waits = self.own_waits().unwrap_or_default();
        self.0.lock().push(Running { thread, after, waits });
        let answer = call();
        let mut all = self.0.lock();
        if let Some(innermost) = all.iter().rposition(|it| it.thread == thread) {
            all.remove(innermost);
        }
        answer
    }

    /// Where to note this thread's waits, if it is in a callback.
    pub fn own_waits(&self) -> Option<Arc<Waits>> {
        self.0.lock().iter().find(|it| it.thread.0 == this_thread()).map(|it| it.waits.clone())
    }

    /// Whether their own work is what `awaited` now waits for, in `step`. This never waits.
    pub fn are_holding_up(&self, awaited: Collectives, step: u64) -> bool {
        let Some(all) = self.0.try_lock() else { return false };
        let (mut waiting, working): (Vec<_>, Vec<_>) = all.iter().partition(|it| {
            it.waits.is_in_call(it.thread.0) || it.waits.is_polling(it.thread.1, step)
        });
        let mut reached = vec![awaited];
        while let Some(handle) = reached.pop() {
            let follows = |callback: &Running| !callback.after.is_disjoint(&handle);
            if working.iter().any(|it| follows(it)) {
                return true;
            }
            let next = waiting.extract_if(.., |it| follows(it));
            reached.extend(next.filter_map(|it| it.waits.awaited()));
        }
        BTreeSet::from_iter(working.iter().map(|it| it.thread)).len() >= GLOO_THREADS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn handle(collective: u64) -> Collectives {
        Arc::new([collective].into())
    }

    fn held_up(callbacks: &Callbacks) -> [bool; 3] {
        [1, 2, 3].map(|it| callbacks.are_holding_up(handle(it), 0))
    }

    fn on_another_thread(call: impl FnOnce() + Send) {
        std::thread::scope(|it| _ = it.spawn(call));
    }

    #[test]
    fn a_callback_holds_up_its_own_collective_while_it_runs_and_does_not_wait() {
        let callbacks = Callbacks::default();
        callbacks.run(handle(1), || {
            assert_eq!(held_up(&callbacks), [true, false, false]);
            callbacks.run(handle(2), || {
                assert_eq!(held_up(&callbacks), [true, true, false]);
                let waits = callbacks.own_waits().unwrap();
                assert_eq!(waits.wait(handle(2), || held_up(&callbacks)), [false; 3]);
                waits.note_poll(0, 1, handle(3), false);
            });
            assert_eq!(held_up(&callbacks), [true, false, false]);
        });
        assert_eq!(held_up(&callbacks), [false; 3]);
    }

    #[test]
    fn a_wait_leads_on_to_the_next_callback_and_two_busy_threads_hold_up_all() {
        let callbacks = Callbacks::default();
        let beside_a_second = |expected| {
            on_another_thread(|| {
                callbacks.run(handle(2), || assert_eq!(held_up(&callbacks), expected));
            });
        };
        callbacks.run(handle(1), || {
            let waits = callbacks.own_waits().unwrap();
            waits.wait(handle(2), || beside_a_second([true, true, false]));
            waits.wait(handle(3), || beside_a_second([false, true, false]));
            beside_a_second([true; 3]);
        });
    }
}
