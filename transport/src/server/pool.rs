//! The memory that all clients' large calls share.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, FairMutex, Mutex};

use crate::protocol::window_is_open;

/// A call this small takes no share, so large ones never keep it waiting. The window bounds these.
const SMALL: usize = 4 << 10;
/// The allocator returns a buffer this large to the kernel, and getting its pages back costs more
/// than filling them. So a window's worth is kept for the next calls, on top of the pool's bytes.
const HUGE: usize = 1 << 20;

pub struct Pool {
    free: Mutex<usize>,
    freed: Condvar,
    /// First come, first served, or a stream of lesser calls would starve a large one.
    line: FairMutex<()>,
    spares: Mutex<Vec<Vec<u8>>>,
}

/// Bytes of the pool, until it is dropped.
pub struct Share(Arc<Pool>, usize);

impl Pool {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            free: Mutex::new(bytes),
            freed: Condvar::new(),
            line: FairMutex::new(()),
            spares: Mutex::default(),
        })
    }

    pub fn take(self: &Arc<Self>, bytes: usize, deadline: Instant) -> Option<Share> {
        if bytes <= SMALL {
            return Some(Share(self.clone(), 0));
        }
        let _first = self.line.try_lock_until(deadline)?;
        let mut free = self.free.lock();
        self.freed.wait_while_until(&mut free, |free| *free < bytes, deadline);
        *free = free.checked_sub(bytes)?;
        Some(Share(self.clone(), bytes))
    }
}

impl Share {
    /// `length` bytes of any content.
    pub fn buffer(&self, length: usize) -> Vec<u8> {
        let spare = (length >= HUGE).then(|| self.0.spares.lock().pop()).flatten();
        let Some(mut buffer) = spare else { return vec![0; length] };
        buffer.resize(length, 0);
        buffer.shrink_to_fit();
        buffer
    }

    pub fn give_back(self, buffer: Vec<u8>) {
        let mut spares = self.0.spares.lock();
        if buffer.len() >= HUGE && window_is_open(spares.len(), spares.iter().map(Vec::len).sum()) {
            spares.push(buffer);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *self.0.free.lock() += self.1;
        self.0.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pool_takes_only_small_calls_until_a_share_is_back() {
        let (pool, now) = (Pool::new(3 * SMALL), Instant::now());
        let share = pool.take(2 * SMALL, now).unwrap();
        assert!(pool.take(2 * SMALL, now).is_none());
        assert!(pool.take(SMALL, now).is_some());
        drop(share);
        assert!(pool.take(3 * SMALL, now).is_some());
    }

    #[test]
    fn a_huge_buffer_is_used_again_at_the_length_that_is_asked_for() {
        let pool = Pool::new(2 * HUGE);
        let share = || pool.take(2 * HUGE, Instant::now()).unwrap();
        share().give_back(vec![7; HUGE + 1]);
        assert_eq!(share().buffer(3), [0; 3]);
        let buffer = share().buffer(HUGE);
        assert_eq!((buffer.len(), buffer[0]), (HUGE, 7));
    }
}
