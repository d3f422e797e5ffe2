//! Has a signal that is about to end the process noted first.
//!
//! The handler stands in for the default disposition and for no other. It holds its thread while
//! one of ours saves the history, and then the signal does what it would have done.
//! SIGTERM's handler is in [`sigterm`](crate::sigterm), and calls [`note`] too.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use dyn_prof_os::host;
use libc::{SIG_DFL, sighandler_t};
use rustix::thread::futex;

const FAULTS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
const SENT: [c_int; 6] =
    [libc::SIGABRT, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGXCPU];
const MAX_WAIT: Duration = Duration::from_secs(2);

const OFF: u32 = 0;
const WATCHING: u32 = 0x100;
const SAVED: u32 = 0x200;

/// One of those, or the signal that is being noted.
static STATE: AtomicU32 = AtomicU32::new(OFF);
/// The process that has the waiting thread. A child of `vfork` shares its memory.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Must come before a segment is mapped, whose guard passes on to the handler that it finds.
pub fn stand_behind_segment_guard() {
    replace(libc::SIGBUS, SIG_DFL, ours(), libc::SA_SIGINFO);
}

/// Until [`stop_watching`], has such a signal wait for `save`, which is given its number.
pub fn watch(save: impl FnOnce(c_int) + Send + 'static) {
    if STATE.compare_exchange(OFF, WATCHING, SeqCst, SeqCst).is_err() {
        return;
    }
    OWNER.store(std::process::id(), SeqCst);
    let wait_for_signal = move || {
        while STATE.load(SeqCst) == WATCHING {
            let _ = futex::wait(&STATE, futex::Flags::PRIVATE, WATCHING, None);
        }
        if let signal @ 1..WATCHING = STATE.load(SeqCst) {
            save(signal as c_int);
            STATE.store(SAVED, SeqCst);
            wake();
        }
    };
    match host::spawn("dyn-prof-signal", wait_for_signal) {
        Ok(_) => take_defaults(),
        Err(_) => stop_watching(),
    }
}

/// Sets the handler wherever the job has none, as after it has taken its own back.
pub fn take_defaults() {
    let sent = SENT.iter().filter(|_| watches_sent_signals());
    for &signal in FAULTS.iter().chain(sent).filter(|_| STATE.load(SeqCst) == WATCHING) {
        replace(signal, SIG_DFL, ours(), libc::SA_SIGINFO);
    }
}

/// The kernel drops those for a container's first process, as long as it has no handler.
pub fn watches_sent_signals() -> bool {
    STATE.load(SeqCst) == WATCHING && std::process::id() != 1
}

/// If a signal has come, this waits for it to take effect, so that no exit gets ahead of it.
pub fn stop_watching() {
    match STATE.compare_exchange(WATCHING, OFF, SeqCst, SeqCst) {
        Ok(_) => {
            restore_defaults();
            wake();
        }
        Err(OFF) => {}
        Err(_) => std::thread::sleep(MAX_WAIT * 2),
    }
}

/// A forked child has nothing to save. This is safe between `fork` and `exec`.
pub fn forget_in_child() {
    STATE.store(OFF, SeqCst);
    restore_defaults();
}

fn restore_defaults() {
    FAULTS.into_iter().chain(SENT).for_each(|signal| replace(signal, ours(), SIG_DFL, 0));
}

/// Returns once `signal` has been noted, or that has taken too long. It is safe in a handler.
pub fn note(signal: c_int) {
    if OWNER.load(SeqCst) != std::process::id() {
        return;
    }
    let signal = signal as u32;
    host::without_signals(|| match STATE.compare_exchange(WATCHING, signal, SeqCst, SeqCst) {
        Ok(_) => {
            wake();
            let began_ns = host::now_ns();
            while STATE.load(SeqCst) == signal && host::since(began_ns) < MAX_WAIT {
                let turn = futex::Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
                let _ = futex::wait(&STATE, futex::Flags::PRIVATE, signal, Some(&turn));
            }
        }
        Err(OFF) => {}
        // The first signal would have ended the process, and is about to.
        Err(_) => std::thread::sleep(MAX_WAIT * 2),
    });
}

extern "C" fn on_signal(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    let (can_be_fault, is_from_kernel) = (FAULTS.contains(&signal), handler(signal) == ours());
    // A handler of the job's may call the one that it displaced, where it would skip the default.
    if !is_from_kernel && handler(signal) != SIG_DFL && !can_be_fault {
        return;
    }
    // SAFETY: the kernel passes valid details to a handler that was set with SA_SIGINFO.
    let is_fault = can_be_fault && is_from_kernel && unsafe { (*details).si_code } > 0;
    if is_fault || std::process::id() != 1 {
        note(signal);
    }
    // SAFETY: both take only numbers, and are safe in a handler. The signal is blocked until this
    // returns, so a core shows the job's own frame. A fault happens again, with its details.
    unsafe {
        libc::signal(signal, SIG_DFL);
        // The kernel also reports bad memory that is not being touched.
        if !is_fault || signal == libc::SIGBUS {
            libc::raise(signal);
        }
    }
}

fn wake() {
    let _ = futex::wake(&STATE, futex::Flags::PRIVATE, i32::MAX as u32);
}

fn ours() -> sighandler_t {
    on_signal as *const () as sighandler_t
}

pub fn handler(signal: c_int) -> sighandler_t {
    exchange(signal, None).sa_sigaction
}

/// Sets the handler `new`, which needs `flags`, if `old` is set.
pub fn replace(signal: c_int, old: sighandler_t, new: sighandler_t, flags: c_int) {
    let mut action = exchange(signal, None);
    if action.sa_sigaction != old {
        return;
    }
    (action.sa_sigaction, action.sa_flags) = (new, flags | libc::SA_RESTART | libc::SA_ONSTACK);
    let displaced = exchange(signal, Some(&action));
    if displaced.sa_sigaction != old {
        // The job set its own just now.
        exchange(signal, Some(&displaced));
    }
}

fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeros is a valid action. A new one has a handler of ours, the default, or what
    // the kernel gave us.
    unsafe {
        let mut old = std::mem::zeroed();
        libc::sigaction(signal, new.map_or(std::ptr::null(), std::ptr::from_ref), &raw mut old);
        old
    }
}
