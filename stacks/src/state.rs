//! What a thread is doing, by the system call that it is in.

use dyn_prof_analysis::history::State;
use dyn_prof_os::counters::{Thread, ThreadState};

/// That of this process's thread `id`.
pub fn of_thread(id: i32) -> State {
    at_a_glance(Thread::open(id).ok())
}

/// That of the main thread of the process `pid`.
pub fn of_process(pid: u32) -> State {
    at_a_glance(Thread::main_of(pid).ok())
}

/// One look cannot tell one call in native code from many.
fn at_a_glance(thread: Option<Thread>) -> State {
    match classify(thread.and_then(|it| it.state())) {
        State::Running => State::Native,
        state => state,
    }
}

pub fn classify(state: Option<ThreadState>) -> State {
    match state {
        Some(ThreadState::InCall(number, argument)) => state_in_call(number, argument),
        Some(ThreadState::Interrupted) => State::Paging,
        Some(ThreadState::Running) => State::Running,
        None => State::Unknown,
    }
}

#[allow(non_upper_case_globals, reason = "they are the C library's names")]
fn state_in_call(number: libc::c_long, first_argument: u64) -> State {
    use libc::*;
    match number {
        SYS_futex => State::Lock,
        SYS_nanosleep | SYS_clock_nanosleep => State::Sleep,
        // Python 3.10 sleeps by waiting for no descriptor.
        SYS_pselect6 if first_argument == 0 => State::Sleep,
        SYS_pselect6 | SYS_ppoll | SYS_epoll_pwait => State::Poll,
        #[cfg(target_arch = "x86_64")]
        SYS_select if first_argument == 0 => State::Sleep,
        #[cfg(target_arch = "x86_64")]
        SYS_select | SYS_poll | SYS_epoll_wait => State::Poll,
        SYS_recvfrom | SYS_recvmsg | SYS_sendto | SYS_sendmsg | SYS_connect | SYS_accept
        | SYS_accept4 => State::Network,
        SYS_wait4 | SYS_waitid => State::Child,
        SYS_read | SYS_pread64 | SYS_readv | SYS_preadv | SYS_write | SYS_pwrite64 | SYS_writev
        | SYS_pwritev | SYS_openat | SYS_close | SYS_fsync | SYS_fdatasync | SYS_sync
        | SYS_syncfs | SYS_msync | SYS_statx | SYS_newfstatat | SYS_getdents64 | SYS_mkdirat
        | SYS_unlinkat | SYS_renameat2 | SYS_ftruncate | SYS_fallocate | SYS_flock | SYS_fcntl
        | SYS_copy_file_range | SYS_splice => State::File,
        #[cfg(target_arch = "x86_64")]
        SYS_open | SYS_stat | SYS_lstat | SYS_mkdir | SYS_rmdir | SYS_unlink | SYS_rename
        | SYS_renameat | SYS_sendfile => State::File,
        _ => State::Blocked,
    }
}
