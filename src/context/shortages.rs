//! Passes a failed allocation from the thread that it failed on to the recorder's, without memory.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dyn_prof_analysis::history::Shortage;

/// How long the job's thread stays where it is, for its stack to be read.
const MAX_WAIT: Duration = Duration::from_millis(250);
/// A search for the largest batch fails a few times in a row. A job that goes on so is noted seldom.
const BURST: u32 = 16;
const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Shortages(Mutex<State>);

#[derive(Default)]
struct State {
    /// With the `pthread_t` of its thread.
    waiting: Option<(Shortage, u64)>,
    count: u32,
    latest: Option<Instant>,
}

impl Shortages {
    /// Returns once the recorder has dealt with it. `wake` wakes the recorder.
    pub fn hand_over(&self, shortage: Shortage, wake: impl Fn()) {
        let (began, mut state) = (Instant::now(), self.state());
        let is_too_soon =
            state.count >= BURST && state.latest.is_some_and(|it| began < it + INTERVAL);
        if is_too_soon || state.waiting.is_some() {
            return;
        }
        let waiting = Some((shortage, super::boundaries::this_thread()));
        *state = State { waiting, count: state.count.saturating_add(1), latest: Some(began) };
        drop(state);
        while self.state().waiting.is_some() && began.elapsed() < MAX_WAIT {
            wake();
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Gives `note` the one that waits, with its thread, and then lets that thread go on.
    pub fn take<T>(&self, note: impl FnOnce(Shortage, u64) -> T) -> Option<T> {
        let (shortage, thread) = self.state().waiting.clone()?;
        let noted = note(shortage, thread);
        self.state().waiting = None;
        Some(noted)
    }

    /// The standard lock never allocates, even when it has to wait.
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
