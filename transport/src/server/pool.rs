//! The memory that all clients' large calls share.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, FairMutex, Mutex};

/// A call this small takes no share, so large ones never keep it waiting. The window bounds these.
const SMALL: usize = 4 << 10;

pub struct Pool {
    free: Mutex<usize>,
    freed: Condvar,
    /// First come, first served, or a stream of lesser calls would starve a large one.
    line: FairMutex<()>,
}

/// Bytes of the pool, until it is dropped.
pub struct Share(Arc<Pool>, usize);

impl Pool {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { free: Mutex::new(bytes), freed: Condvar::new(), line: FairMutex::new(()) })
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
}
