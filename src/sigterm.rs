//! Puts off the death that SIGTERM brings, while a rank has something to save.
//!
//! The handler stands in for the default disposition and for no other. It is set below Python, whose
//! table of handlers goes on saying `SIG_DFL`, and it needs nothing of the thread that it runs on.
//! With nothing to save, it only has the signal [noted](fatal_signals::note).
//! An `_exit` is put off in the same way: as a SIGTERM whose effect is that exit.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use dyn_prof_os::host;
use libc::{SIG_DFL, SIGTERM, sighandler_t};
use rustix::thread::futex;

use crate::fatal_signals;

const OFF: u32 = 0;
const DEFERRING: u32 = 1;
const SIGNALLED: u32 = 2;
const SAVING: u32 = 3;
const FREEZING: u32 = 4;
const FROZEN: u32 = 5;
const ENDING: u32 = 6;
const NO_EXIT: u32 = u32::MAX;

/// The first alert may find the runtime where it cannot stop, so it is repeated this often.
const ALERTS: (u32, Duration) = (50, Duration::from_millis(10));

static STATE: AtomicU32 = AtomicU32::new(OFF);
/// The process that has the waiting thread. A child of `vfork` shares its memory.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// The status of the `_exit` that is being put off.
static EXIT_STATUS: AtomicU32 = AtomicU32::new(NO_EXIT);
static ALERT: OnceLock<fn()> = OnceLock::new();

/// Has `alert` tell the job's runtime that the process is dying. It runs in a signal handler.
pub fn alert_with(alert: fn()) {
    let _ = ALERT.set(alert);
}

fn alert() {
    ALERT.get().filter(|_| is_dying()).inspect(|alert| alert());
}

/// Until [`stop_deferring`], has SIGTERM run `save` for at most `limit()` before it takes effect.
///
/// It does nothing while the job handles or ignores the signal, so call it again now and then.
pub fn defer(limit: fn() -> Duration, save: impl FnOnce() + Send + 'static) {
    if !is_default(handler()) {
        return;
    }
    if STATE.compare_exchange(OFF, DEFERRING, SeqCst, SeqCst).is_ok() {
        OWNER.store(std::process::id(), SeqCst);
        if host::spawn("dyn-prof-sigterm", move || wait_for_signal(limit, save)).is_err() {
            return stop_deferring();
        }
    }
    replace(SIG_DFL, ours());
}

/// Has the handler set for as long as signals are noted or deferred, and no longer.
pub fn take_default() {
    if fatal_signals::watches_sent_signals() {
        replace(SIG_DFL, ours());
    } else if STATE.load(SeqCst) == OFF {
        replace(ours(), SIG_DFL);
    }
}

/// Lets SIGTERM kill without saving captures again, unless it has come.
pub fn stop_deferring() {
    if STATE.compare_exchange(DEFERRING, OFF, SeqCst, SeqCst).is_ok() {
        take_default();
        wake();
    }
}

/// Whether the process is about to die of it. The kernel drops it for a container's first process.
pub fn is_dying() -> bool {
    STATE.load(SeqCst) >= SIGNALLED && (std::process::id() != 1 || is_exiting())
}

/// Whether [`begin_exit`] is why.
pub fn is_exiting() -> bool {
    EXIT_STATUS.load(SeqCst) != NO_EXIT
}

/// Exits with `status`, at once unless `guard` [defers](defer) that. An earlier death stands.
pub fn begin_exit(status: u8, guard: impl FnOnce()) {
    if !is_dying() {
        EXIT_STATUS.store(status.into(), SeqCst);
        replace(handler(), ours());
        guard();
        on_signal(SIGTERM);
    }
}

/// Stops the main thread of a dying process for good, wherever it is. Returns whether it has.
pub fn freeze_main_thread() -> bool {
    let can_be_told = is_dying() && handler() == ours() && !host::is_main_thread();
    if can_be_told && STATE.compare_exchange(SAVING, FREEZING, SeqCst, SeqCst).is_ok() {
        // SAFETY: it takes only numbers. A process's id is also that of its main thread.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), SIGTERM) };
        let max_wait = futex::Timespec { tv_sec: 1, tv_nsec: 0 };
        let _ = futex::wait(&STATE, futex::Flags::PRIVATE, FREEZING, Some(&max_wait));
    }
    STATE.load(SeqCst) == FROZEN
}

/// Whether `handler` is the default disposition of a signal, or stands in for that.
pub fn is_default(handler: sighandler_t) -> bool {
    handler == SIG_DFL || handler == ours()
}

/// A forked child has nothing to save. This is safe between `fork` and `exec`.
pub fn forget_in_child() {
    STATE.store(OFF, SeqCst);
    EXIT_STATUS.store(NO_EXIT, SeqCst);
    replace(ours(), SIG_DFL);
}

fn wait_for_signal(limit: fn() -> Duration, save: impl FnOnce() + Send + 'static) {
    while STATE.load(SeqCst) == DEFERRING {
        let _ = futex::wait(&STATE, futex::Flags::PRIVATE, DEFERRING, None);
    }
    if STATE.compare_exchange(SIGNALLED, SAVING, SeqCst, SeqCst).is_err() {
        return;
    }
    // On another thread, so that nothing it may wait for keeps the process alive.
    let (saving, saved) = mpsc::channel::<()>();
    let _ = host::spawn("dyn-prof-save", move || {
        let _saving = saving;
        save();
    });
    let (started, limit) = (Instant::now(), limit());
    for _ in 0..ALERTS.0 {
        if saved.recv_timeout(ALERTS.1) == Err(RecvTimeoutError::Timeout) {
            alert();
        }
    }
    let _ = saved.recv_timeout(limit.saturating_sub(started.elapsed()));
    STATE.store(ENDING, SeqCst);
    take_effect();
    STATE.store(OFF, SeqCst);
}

extern "C" fn on_signal(_: c_int) {
    // A handler of the job's may call the one that it displaced, where it would skip the default.
    if !is_default(handler()) && !is_exiting() {
        return;
    }
    if OWNER.load(SeqCst) != std::process::id() {
        fatal_signals::note(SIGTERM);
        return take_effect();
    }
    match STATE.compare_exchange(DEFERRING, SIGNALLED, SeqCst, SeqCst) {
        Ok(_) => alert(),
        // Another thread may have put this handler back just as the signal was to take effect.
        Err(ENDING) => take_effect(),
        Err(OFF) => {
            fatal_signals::note(SIGTERM);
            take_effect();
        }
        // Slurm signals a rank, and `torchrun` then does so again.
        Err(_) => {}
    }
    let is_frozen =
        host::is_main_thread() && STATE.compare_exchange(FREEZING, FROZEN, SeqCst, SeqCst).is_ok();
    wake();
    if is_frozen {
        host::without_signals(|| {
            loop {
                // SAFETY: it only waits.
                unsafe { libc::pause() };
            }
        });
    }
}

fn wake() {
    let _ = futex::wake(&STATE, futex::Flags::PRIVATE, i32::MAX as u32);
}

/// Does what the signal would have done.
fn take_effect() {
    // SAFETY: all zeros is a valid set, and each of these calls is safe in a signal handler.
    unsafe {
        if let Ok(status) = c_int::try_from(EXIT_STATUS.load(SeqCst)) {
            libc::_exit(status);
        }
        let mut only = std::mem::zeroed();
        libc::sigaddset(&raw mut only, SIGTERM);
        libc::signal(SIGTERM, SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const only, std::ptr::null_mut());
        libc::raise(SIGTERM);
    }
}

fn ours() -> sighandler_t {
    on_signal as *const () as sighandler_t
}

fn handler() -> sighandler_t {
    fatal_signals::handler(SIGTERM)
}

/// Sets the handler `new` if `old` is set.
fn replace(old: sighandler_t, new: sighandler_t) {
    fatal_signals::replace(SIGTERM, old, new, 0);
}
