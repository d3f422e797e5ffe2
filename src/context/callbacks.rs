//! The job's callbacks on collectives' futures. A wait for such a handle lasts until they return.

use parking_lot::Mutex;

use super::boundaries::this_thread;

/// The collectives that a handle stands for, each by a number that no other has.
pub type Collectives = Vec<u64>;

/// Those that are running, on any thread.
#[derive(Default)]
pub struct Callbacks(Mutex<Vec<Running>>);

struct Running {
    thread: u64,
    after: Collectives,
    /// Whether it waits for a collective in turn, as the stages of PowerSGD do.
    is_waiting: bool,
}

impl Callbacks {
    pub fn run<T>(&self, after: Collectives, call: impl FnOnce() -> T) -> T {
        let thread = this_thread();
        self.0.lock().push(Running { thread, after, is_waiting: false });
        let answer = call();
        let mut all = self.0.lock();
        if let Some(innermost) = all.iter().rposition(|it| it.thread == thread) {
            all.remove(innermost);
        }
        answer
    }

    /// For the callbacks that this thread is in, if any.
    pub fn set_waiting(&self, is_waiting: bool) {
        let thread = this_thread();
        for callback in self.0.lock().iter_mut().filter(|it| it.thread == thread) {
            callback.is_waiting = is_waiting;
        }
    }

    /// Whether one that follows any of `collectives` is at work of its own. This never waits.
    pub fn delay(&self, collectives: &[u64]) -> bool {
        let delays =
            |it: &Running| !it.is_waiting && it.after.iter().any(|it| collectives.contains(it));
        self.0.try_lock().is_some_and(|all| all.iter().any(delays))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callback_delays_its_own_collectives_while_it_runs_and_does_not_wait() {
        let callbacks = Callbacks::default();
        let delayed = || [1, 2, 3].map(|it| callbacks.delay(&[it]));
        callbacks.run(vec![1], || {
            assert_eq!(delayed(), [true, false, false]);
            callbacks.run(vec![2], || {
                std::thread::scope(|it| _ = it.spawn(|| callbacks.set_waiting(true)));
                assert_eq!(delayed(), [true, true, false]);
                callbacks.set_waiting(true);
                assert_eq!(delayed(), [false; 3]);
                callbacks.set_waiting(false);
            });
            assert_eq!(delayed(), [true, false, false]);
        });
        assert_eq!(delayed(), [false; 3]);
    }
}
