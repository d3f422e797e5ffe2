//! Work that the job hands to a thread of ours, and the bound on its memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// How long small items may lie unnoticed. Waking a thread for each would cost more than they do.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long the job waits for a disk that finishes nothing.
pub const DISK_STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Of `limits.max_memory_mb`, the most that a dump's or an operator check's quotas come to.
pub const BACKLOG_SHARE: f64 = 5.0 / 16.0;
pub const SLOW_DISK: &str =
    "the disk could not keep up; set prof_dir to a faster one, or ask for less";

/// A queue whose items each carry their [`Claim`] on a [`Quota`].
pub struct Backlog<T> {
    state: Mutex<State<T>>,
    has_work: Condvar,
}

struct State<T> {
    items: VecDeque<T>,
    is_closed: bool,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        let state = State { items: VecDeque::new(), is_closed: false };
        Self { state: state.into(), has_work: Condvar::new() }
    }
}

impl<T> Backlog<T> {
    /// Adds `item`, unless it is closed.
    pub fn push(&self, item: T) -> bool {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.items.push_back(item);
        }
        !state.is_closed
    }

    /// Whether `quota` has room for `bytes`, now or within the `max_wait` that is asked for then.
    pub fn wait_for_room(
        &self,
        quota: &Quota,
        bytes: usize,
        max_wait: impl FnOnce() -> Duration,
    ) -> bool {
        quota.has_room(bytes) || {
            self.has_work.notify_all();
            quota.wait_for_room(bytes, max_wait())
        }
    }

    /// The next item, if there is one now.
    pub fn try_pop(&self) -> Option<T> {
        self.state.lock().items.pop_front()
    }

    /// The next item, or `None` once it is closed and empty.
    pub fn pop(&self) -> Option<T> {
        let mut state = self.state.lock();
        while state.items.is_empty() && !state.is_closed {
            self.has_work.wait_for(&mut state, POLL_INTERVAL);
        }
        state.items.pop_front()
    }

    /// Refuses all further items. Those that it holds can still be taken.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_work.notify_all();
    }
}

/// Bytes that may be in use at once. What is larger than all of them has room once it is alone.
pub struct Quota {
    shared: Arc<Shared>,
    max_bytes: usize,
    /// Once none has been given back for this long, nobody waits until some are.
    stall_timeout: Duration,
}

struct Shared {
    /// The bytes in use, and when some were last given back or first taken.
    usage: Mutex<(usize, Instant)>,
    has_room: Condvar,
}

/// Bytes of a [`Quota`], which are given back when it is dropped.
pub struct Claim(Arc<Shared>, usize);

impl Quota {
    pub fn new(max_bytes: usize, stall_timeout: Duration) -> Self {
        let shared = Shared { usage: (0, Instant::now()).into(), has_room: Condvar::new() };
        Self { shared: Arc::new(shared), max_bytes, stall_timeout }
    }

    /// Takes `bytes`, whether or not there is room.
    pub fn claim(&self, bytes: usize) -> Claim {
        let mut usage = self.shared.usage.lock();
        *usage = (usage.0 + bytes, if usage.0 == 0 { Instant::now() } else { usage.1 });
        Claim(self.shared.clone(), bytes)
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.fits(self.shared.usage.lock().0, bytes)
    }

    fn wait_for_room(&self, bytes: usize, max_wait: Duration) -> bool {
        let (end, mut usage) = (Instant::now() + max_wait, self.shared.usage.lock());
        while !self.fits(usage.0, bytes) {
            let until = end.min(usage.1 + self.stall_timeout);
            if Instant::now() >= until {
                return false;
            }
            self.shared.has_room.wait_until(&mut usage, until);
        }
        true
    }

    fn fits(&self, used: usize, bytes: usize) -> bool {
        used == 0 || used.saturating_add(bytes) <= self.max_bytes
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        *usage = (usage.0 - self.1, Instant::now());
        self.0.has_room.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDLESS: Duration = Duration::from_secs(3600);

    #[test]
    fn an_item_has_its_room_until_it_is_done_with() {
        let (backlog, quota) = (Backlog::default(), Quota::new(10, ENDLESS));
        let has_room = |bytes| backlog.wait_for_room(&quota, bytes, || Duration::ZERO);
        assert!(has_room(50) && backlog.push(quota.claim(50)));
        let taken = backlog.pop();
        assert!(!has_room(1));
        drop(taken);
        assert!(backlog.push(quota.claim(6)) && has_room(4) && !has_room(5));

        backlog.close();
        assert!(!backlog.push(quota.claim(4)) && has_room(4));
        std::thread::scope(|scope| {
            scope.spawn(|| while backlog.pop().is_some() {});
            assert!(backlog.wait_for_room(&quota, 10, || ENDLESS));
        });
    }

    #[test]
    fn a_thread_that_is_stuck_is_not_waited_for() {
        let (backlog, quota) = (Backlog::default(), Quota::new(1, POLL_INTERVAL));
        backlog.push(quota.claim(1));
        assert!(!backlog.wait_for_room(&quota, 1, || ENDLESS));
    }
}
