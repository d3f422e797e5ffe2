//! Locks on single bytes of a segment's file, which the kernel releases when their holder dies.
//!
//! They belong to an open file, not to a process, so they work between threads and across pid
//! namespaces. A forked child shares them until it closes its copy of the descriptor.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use dyn_prof_os::range_lock::{self, Range};

/// One of the locks.
#[derive(Debug, Clone, Copy)]
pub enum Lock {
    /// Held briefly to make, join, leave or remove the segment.
    Gate,
    /// Held by a slot's process for as long as it is in the job.
    Slot(usize),
    /// All the slots at once.
    Slots,
}

impl Lock {
    /// Takes it, if it is free.
    pub fn try_take(self, file: &File) -> io::Result<bool> {
        match range_lock::set(file, self.range(), libc::F_WRLCK) {
            Ok(()) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Takes it, unless its holder keeps it for longer than `timeout`.
    pub fn take(self, file: &File, timeout: Duration) -> io::Result<()> {
        let started = Instant::now();
        while !self.try_take(file)? {
            if started.elapsed() > timeout {
                return Err(io::Error::other("another process has it locked, and may be stopped"));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn release(self, file: &File) {
        let _ = range_lock::set(file, self.range(), libc::F_UNLCK);
    }

    /// Whether it is held through any open file but `file`.
    pub fn is_held(self, file: &File) -> bool {
        range_lock::is_held(file, self.range())
    }

    fn range(self) -> Range {
        match self {
            Self::Gate => (0, 1),
            Self::Slot(index) => (1 + index as i64, 1),
            Self::Slots => (1, 0),
        }
    }
}
