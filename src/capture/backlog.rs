//! Work that the job hands to a thread of ours, bounded in bytes.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// How long small items may lie unnoticed. Waking a thread for each would cost more than they do.
const LINGER: Duration = Duration::from_millis(10);

pub struct Backlog<T> {
    state: Mutex<State<T>>,
    has_work: Condvar,
    has_room: Condvar,
    max_bytes: usize,
}

struct State<T> {
    items: VecDeque<(T, usize)>,
    bytes: usize,
    is_closed: bool,
}

/// Why an item was not taken.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Stuck,
    Closed,
}

impl<T> Backlog<T> {
    pub fn new(max_bytes: usize) -> Self {
        let state = State { items: VecDeque::new(), bytes: 0, is_closed: false };
        Self { state: state.into(), has_work: Condvar::new(), has_room: Condvar::new(), max_bytes }
    }

    /// Adds an item of `bytes`, waiting for room until no item has been taken for `patience`.
    ///
    /// An item that is larger than the bound has room once it is alone.
    pub fn push(&self, item: T, bytes: usize, patience: Duration) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        while !state.is_closed
            && state.bytes > 0
            && bytes > 0
            && state.bytes + bytes > self.max_bytes
        {
            self.has_work.notify_all();
            if self.has_room.wait_for(&mut state, patience).timed_out() {
                return Err(Refusal::Stuck);
            }
        }
        if state.is_closed {
            return Err(Refusal::Closed);
        }
        state.items.push_back((item, bytes));
        state.bytes += bytes;
        Ok(())
    }

    /// The next item, if there is one now.
    pub fn try_pop(&self) -> Option<T> {
        self.take(&mut self.state.lock())
    }

    /// The next item, or `None` once it is closed and empty.
    pub fn pop(&self) -> Option<T> {
        let mut state = self.state.lock();
        while state.items.is_empty() && !state.is_closed {
            self.has_work.wait_for(&mut state, LINGER);
        }
        self.take(&mut state)
    }

    /// Refuses all further items. Those that it holds can still be taken.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_work.notify_all();
        self.has_room.notify_all();
    }

    fn take(&self, state: &mut State<T>) -> Option<T> {
        let (item, bytes) = state.items.pop_front()?;
        state.bytes -= bytes;
        self.has_room.notify_all();
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_its_bound_or_one_item() {
        let backlog = Backlog::new(10);
        let push = |item, bytes| backlog.push(item, bytes, Duration::ZERO);
        assert_eq!((push('a', 50), push('b', 1)), (Ok(()), Err(Refusal::Stuck)));
        assert_eq!(backlog.pop(), Some('a'));
        assert_eq!((push('c', 6), push('d', 4)), (Ok(()), Ok(())));
        backlog.close();
        assert_eq!(push('e', 0), Err(Refusal::Closed));
        assert_eq!([backlog.pop(), backlog.pop(), backlog.pop()], [Some('c'), Some('d'), None]);
    }
}
