//! This machine and this process.

use std::io;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::time::{ClockId, clock_gettime};

/// A thread cannot start while another, which may be its parent, is loading a library.
const MAX_START: Duration = Duration::from_millis(250);

/// Nanoseconds on the monotonic clock, which all processes of a host share.
#[inline]
pub fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The CPU time that this thread has used.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The same for this process's thread with the kernel's `id`, unless that has ended.
pub fn time_of_thread(id: i32) -> Option<Duration> {
    // The kernel's number for that clock. `pthread_getcpuclockid` would read a dead thread's memory.
    let clock = !id << 3 | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// How long ago the monotonic clock read `then_ns`.
pub fn since(then_ns: u64) -> Duration {
    Duration::from_nanos(now_ns().saturating_sub(then_ns))
}

/// Returns whether `is_done` held within `max_wait`.
pub fn wait_until(max_wait: Duration, is_done: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() >= max_wait {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// This host's name, in characters that are safe in a file name.
pub fn name() -> &'static str {
    // A cell that never blocks, so a fork during the first call cannot strand the child.
    static NAME: OnceBox<String> = OnceBox::new();
    NAME.get_or_init(|| {
        let uname = rustix::system::uname();
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        Box::new(uname.nodename().to_string_lossy().replace(|c| !is_safe(c), "_"))
    })
}

/// The time since the Unix epoch.
pub fn wall_time() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether this is the thread that the process began with.
pub fn is_main_thread() -> bool {
    rustix::thread::gettid() == rustix::process::getpid()
}

/// A number that no other process will draw, small enough for any JSON reader, and never 0.
pub fn unique() -> u64 {
    // Not a seeded generator, which a forked child would replay.
    let mut seed = [0; 8];
    let _ = rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::NONBLOCK);
    let salt = now_ns() ^ (u64::from(std::process::id()) << 40);
    (xxhash_rust::xxh3::xxh3_64_with_seed(&seed, salt) >> 11).max(1)
}

/// Runs `work` with signals blocked, so that the threads it starts never take one from the job.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that the kernel gave us.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
        }
    }
    // SAFETY: all zeros is a valid set, and each call gets pointers to live ones.
    let _restore = unsafe {
        let (mut blocked, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        // A fault with its signal blocked kills the process without asking any handler.
        for fault in [libc::SIGBUS, libc::SIGSEGV, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut previous);
        Restore(previous)
    };
    work()
}

/// Whether this thread is one that [`spawn`] started, and not one of the job's.
pub fn is_own_thread() -> bool {
    std::thread::current().name().is_some_and(|name| name.starts_with("dyn-prof-"))
}

/// Starts a thread that takes no signals.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    spawn_in_two_parts(name, |starting| {
        drop(starting);
        work()
    })
}

/// The same, but waits a while for `work` to drop its argument.
pub fn spawn_in_two_parts<T: Send + 'static>(
    name: &str,
    work: impl FnOnce(Starting) -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    until_started(|starting| {
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            prepare_to_wait();
            work(starting)
        })
    })?
}

/// glibc may have a stack left from an earlier thread, and then starts one that it has no memory for.
fn check_room_for_thread() -> io::Result<()> {
    const BYTES: usize = (2 << 20) + (256 << 10);
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses where it goes, and nothing uses it before it is unmapped.
    unsafe {
        let room = mm::mmap_anonymous(std::ptr::null_mut(), BYTES, access, MapFlags::PRIVATE)?;
        Ok(mm::munmap(room, BYTES)?)
    }
}

/// A new thread drops it once it has the memory that glibc needs for it.
pub type Starting = mpsc::Sender<()>;

/// Runs `start` without signals, and waits a while for the thread that it starts, since glibc ends
/// the process if the job has used up its memory first.
pub fn until_started<T>(start: impl FnOnce(Starting) -> T) -> io::Result<T> {
    check_room_for_thread()?;
    let (starting, started) = mpsc::channel();
    let result = without_signals(|| start(starting));
    let _ = started.recv_timeout(MAX_START);
    Ok(result)
}

/// A thread's first wait on a channel or a lock registers a destructor with glibc.
fn prepare_to_wait() {
    let (_sender, receiver) = mpsc::sync_channel::<()>(0);
    let _ = receiver.recv_timeout(Duration::ZERO);
    parking_lot::Condvar::new().wait_for(&mut parking_lot::Mutex::new(()).lock(), Duration::ZERO);
}
