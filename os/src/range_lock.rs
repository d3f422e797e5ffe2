//! Locks that belong to an open file, and that can be looked at without being taken.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// A start and a length, where a length of 0 has no end.
pub type Range = (i64, i64);

/// Takes `range` as `F_RDLCK` or `F_WRLCK`, or releases it with `F_UNLCK`. It does not wait.
pub fn set(file: &File, range: Range, kind: i32) -> io::Result<()> {
    control(file, range, libc::F_OFD_SETLK, kind).map(drop)
}

/// Whether any of `range` is held through any open file but `file`.
pub fn is_held(file: &File, range: Range) -> bool {
    control(file, range, libc::F_OFD_GETLK, libc::F_WRLCK).is_ok_and(|kind| kind != libc::F_UNLCK)
}

fn control(file: &File, (l_start, l_len): Range, command: i32, kind: i32) -> io::Result<i32> {
    let mut lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the descriptor is open, and these commands take a pointer to one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}
