//! Locks on single bytes of a segment's file, which the kernel releases when their holder dies.
//!
//! They belong to an open file, not to a process, so they work between threads and across pid
//! namespaces. A forked child shares them until it closes its copy of the descriptor.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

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
        match self.control(file, libc::F_OFD_SETLK, libc::F_WRLCK) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Takes it, unless its holder keeps it for longer than `patience`.
    pub fn take(self, file: &File, patience: Duration) -> io::Result<()> {
        let started = Instant::now();
        while !self.try_take(file)? {
            if started.elapsed() > patience {
                return Err(io::Error::other("another process has it locked, and may be stopped"));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn release(self, file: &File) {
        let _ = self.control(file, libc::F_OFD_SETLK, libc::F_UNLCK);
    }

    /// Whether it is held through any open file but `file`.
    pub fn is_held(self, file: &File) -> bool {
        let conflict = self.control(file, libc::F_OFD_GETLK, libc::F_WRLCK);
        conflict.is_ok_and(|kind| kind != libc::F_UNLCK)
    }

    fn control(self, file: &File, command: i32, kind: i32) -> io::Result<i32> {
        let (l_start, l_len) = match self {
            Self::Gate => (0, 1),
            Self::Slot(index) => (1 + index as i64, 1),
            Self::Slots => (1, 0),
        };
        let mut lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 };
        // SAFETY: the descriptor is open, and these commands take a pointer to one `flock`.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type.into()),
        }
    }
}
