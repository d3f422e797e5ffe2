//! The job's callbacks on collectives' futures. A wait for such a handle lasts until they return.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::boundaries::this_thread;
use super::collectives::{Collective, Collectives};
use super::waits::Waits;

/// Gloo runs a group's collectives on so many threads, and their callbacks too.
const GLOO_THREADS: usize = 2;

/// Those that are running, on any thread, oldest first.
#[derive(Default)]
pub struct Callbacks(Mutex<Vec<Running>>);

struct Running {
    /// As Python and the kernel know it.
    thread: (u64, i32),
    after: Collectives,
    /// Whether it has the thread that finished `after`, and not one of the job's own.
    has_groups_thread: bool,
    /// The thread's, since a callback may wait for a collective in turn, as PowerSGD's stages do.
    waits: Arc<Waits>,
}

/// What callbacks have to do with a wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// It waits for their own work, as for that on the thread with this `pthread_t`.
    By(u64),
    /// That depends on a group that is not known.
    Maybe,
}

impl Running {
    /// Whether it keeps a thread from `collective`'s group. `guess` stands for what is not known.
    fn is_ahead_of(&self, collective: Collective, guess: bool) -> bool {
        // The thread is that of whichever of them finished last.
        let mut each = self.after.iter().map(|it| collective.is_behind(it).unwrap_or(guess));
        self.has_groups_thread && if guess { each.any(|it| it) } else { each.all(|it| it) }
    }

    /// Whether `handle` cannot finish until this has returned.
    fn precedes(&self, handle: &Collectives, guess: bool) -> bool {
        let mut barriers = handle.iter().filter(|it| it.queued.map_or(guess, |it| it.is_barrier));
        self.after.overlaps(handle) || barriers.any(|it| self.is_ahead_of(it, guess))
    }
}

impl Callbacks {
    pub fn run<T>(
        &self,
        after: Collectives,
        has_groups_thread: bool,
        call: impl FnOnce() -> T,
    ) -> T {
        let thread = (this_thread(), rustix::thread::gettid().as_raw_nonzero().get());
        let waits = self.own_waits().unwrap_or_default();
        self.0.lock().push(Running { thread, after, has_groups_thread, waits });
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

    /// `None` unless their own work may be what `awaited` now waits for, in `step`. This never waits.
    pub fn hold(&self, awaited: &Collectives, step: u64) -> Option<Hold> {
        let all = self.0.try_lock()?;
        let (waiting, working): (Vec<_>, Vec<_>) = all.iter().partition(|it| {
            it.waits.is_in_call(it.thread.0) || it.waits.is_polling(it.thread.1, step)
        });
        let holder = |guess| holder(awaited, waiting.clone(), &working, guess);
        holder(false).map(Hold::By).or_else(|| holder(true).map(|_| Hold::Maybe))
    }
}

/// The thread of one of `working` to which the waits from `awaited` lead.
fn holder(
    awaited: &Collectives,
    mut waiting: Vec<&Running>,
    working: &[&Running],
    guess: bool,
) -> Option<u64> {
    let starves = |collective| {
        let ahead = working.iter().filter(|it| it.is_ahead_of(collective, guess));
        let threads = BTreeSet::from_iter(ahead.map(|it| it.thread.0));
        threads.first().copied().filter(|_| threads.len() >= GLOO_THREADS)
    };
    let mut reached = vec![awaited.clone()];
    while let Some(handle) = reached.pop() {
        let direct = working.iter().find(|it| it.precedes(&handle, guess)).map(|it| it.thread.0);
        if let Some(thread) = direct.or_else(|| handle.iter().find_map(starves)) {
            return Some(thread);
        }
        let next = waiting.extract_if(.., |it| it.precedes(&handle, guess));
        reached.extend(next.filter_map(|it| it.waits.awaited()));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Queued;

    fn reduce(group: usize) -> Collectives {
        Collectives::one(Some(Queued { group, is_barrier: false }))
    }

    fn barrier(group: usize) -> Collectives {
        Collectives::one(Some(Queued { group, is_barrier: true }))
    }

    /// A letter for each: held, maybe (`?`) or not (`-`).
    fn holds<'a>(callbacks: &Callbacks, all: impl IntoIterator<Item = &'a Collectives>) -> String {
        String::from_iter(all.into_iter().map(|it| match callbacks.hold(it, 0) {
            Some(Hold::By(_)) => 'H',
            Some(Hold::Maybe) => '?',
            None => '-',
        }))
    }

    fn on_another_thread(call: impl FnOnce() + Send) {
        std::thread::scope(|it| _ = it.spawn(call));
    }

    #[test]
    fn a_callback_holds_up_its_own_collective_while_it_runs_and_does_not_wait() {
        let (callbacks, all) = (Callbacks::default(), [0; 3].map(reduce));
        let held = || holds(&callbacks, &all);
        callbacks.run(all[0].clone(), true, || {
            assert_eq!(held(), "H--");
            assert_eq!(callbacks.hold(&all[0], 0), Some(Hold::By(this_thread())));
            callbacks.run(all[1].clone(), false, || {
                assert_eq!(held(), "HH-");
                let waits = callbacks.own_waits().unwrap();
                assert_eq!(waits.wait(all[1].clone(), held), "---");
                waits.note_poll(0, 1, all[2].clone(), false);
            });
            assert_eq!(held(), "H--");
        });
        assert_eq!(held(), "---");
    }

    #[test]
    fn a_wait_leads_on_to_the_next_callback_and_two_busy_threads_hold_up_their_group() {
        let callbacks = Callbacks::default();
        let all = [reduce(0), reduce(0), reduce(0), barrier(0), reduce(1)];
        let beside_a_second = |expected| {
            on_another_thread(|| {
                callbacks
                    .run(all[1].clone(), true, || assert_eq!(holds(&callbacks, &all), expected));
            });
        };
        callbacks.run(all[0].clone(), true, || {
            let waits = callbacks.own_waits().unwrap();
            waits.wait(all[1].clone(), || beside_a_second("HH-H-"));
            waits.wait(all[2].clone(), || beside_a_second("-H-H-"));
            beside_a_second("HHHH-");
        });
    }

    #[test]
    fn a_callback_on_a_groups_thread_holds_up_the_later_barriers_of_that_group() {
        let callbacks = Callbacks::default();
        let (earlier, own, other, unknown) =
            (barrier(0), reduce(0), reduce(1), Collectives::one(None));
        let all = [earlier, barrier(0), barrier(1), reduce(0), Collectives::default()];
        let held = |after: &Collectives, has_groups_thread| {
            callbacks.run(after.clone(), has_groups_thread, || holds(&callbacks, &all))
        };
        assert_eq!(held(&own, true), "-H--?");
        assert_eq!(held(&own, false), "-----");
        assert_eq!(held(&unknown, true), "???-?");
        assert_eq!(held(&Collectives::collect(&[own, other]), true), "-??-?");
    }
}
