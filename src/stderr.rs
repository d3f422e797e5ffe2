//! The job's standard error, which may be full, broken, closed, or by now another of its files.

use std::os::fd::IntoRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::stdio::{stderr, stdin, stdout};

/// The inode that descriptor 2 had when the process joined its job, or 0 outside a job.
static INODE: AtomicU64 = AtomicU64::new(0);

/// Notes which file standard error is.
///
/// A standard descriptor that is closed gets `/dev/null`. Otherwise one of our own files would take
/// its number, and get whatever the job's libraries print.
pub fn remember() {
    for descriptor in [stdin(), stdout(), stderr()] {
        if fcntl_getfd(descriptor).is_err()
            && let Ok(null) =
                rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
        {
            let _ = null.into_raw_fd();
        }
    }
    INODE.store(rustix::fs::fstat(stderr()).map_or(0, |it| it.st_ino), Relaxed);
}

pub fn forget() {
    INODE.store(0, Relaxed);
}

/// Whether a line that is written to descriptor 2 now goes to standard error, and without waiting.
pub fn is_usable() -> bool {
    // A file that the job opened for itself is closed on exec. One that it was given is not.
    let is_inherited = fcntl_getfd(stderr()).is_ok_and(|it| !it.contains(FdFlags::CLOEXEC));
    let inode = INODE.load(Relaxed);
    let is_same = inode == 0 || rustix::fs::fstat(stderr()).is_ok_and(|it| it.st_ino == inode);
    let mut wanted = [PollFd::from_borrowed_fd(stderr(), PollFlags::OUT)];
    is_inherited
        && is_same
        && poll(&mut wanted, Some(&Timespec::default())).is_ok()
        && wanted[0].revents() == PollFlags::OUT
}

/// Writes `line`, unless that could hold or harm the job.
pub fn write(line: &str) {
    // A pipe that has any room takes this much without waiting.
    const PIPE_BUF: usize = 4096;
    // Not through `io::stderr`, whose lock a forked child could inherit held.
    for part in line.as_bytes().chunks(PIPE_BUF).take_while(|_| is_usable()) {
        let _ = rustix::io::write(stderr(), part);
    }
}
