//! Whether the process's one profiler is still busy with a capture that has stopped.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Profiler(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_busy: Mutex<bool>,
    is_free: Condvar,
}

/// The profiler is busy until this is dropped.
pub struct Reservation(Arc<Shared>);

impl Profiler {
    pub fn reserve(&self) -> Reservation {
        *self.0.is_busy.lock() = true;
        Reservation(self.0.clone())
    }

    /// Returns whether it is free within `timeout`.
    pub fn wait_until_free(&self, timeout: Duration) -> bool {
        let mut is_busy = self.0.is_busy.lock();
        self.0.is_free.wait_while_for(&mut is_busy, |is_busy| *is_busy, timeout);
        !*is_busy
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *self.0.is_busy.lock() = false;
        self.0.is_free.notify_all();
    }
}
