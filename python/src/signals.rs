//! Signals below Python, which shows them to its main thread only.

use std::ffi::{c_int, c_void};
use std::ptr::null;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;

/// What the kernel does with a signal.
#[derive(Clone, Copy)]
pub struct Disposition(libc::sigaction);

impl Disposition {
    pub fn of(signal: c_int) -> Self {
        // SAFETY: all zeros is the default disposition, and the call only writes to it.
        unsafe {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, null(), &raw mut action);
            Self(action)
        }
    }

    /// Does nothing but make the system call that the thread is in return.
    pub fn interrupting() -> Self {
        extern "C" fn ignore(_: c_int) {}
        // SAFETY: all zeros is no flags and an empty mask.
        let plain = unsafe { std::mem::zeroed() };
        Self(libc::sigaction { sa_sigaction: ignore as *const () as usize, ..plain })
    }

    pub fn is_default(&self) -> bool {
        self.0.sa_sigaction == libc::SIG_DFL
    }

    pub fn set(&self, signal: c_int) {
        // SAFETY: its handler came from the kernel, or is one of this file's with fitting flags.
        unsafe { libc::sigaction(signal, &raw const self.0, std::ptr::null_mut()) };
    }
}

/// Learns of SIGINT and SIGTERM on any thread, by standing in front of their handlers for as long
/// as it lives. Python's table of handlers and its wakeup descriptor are not touched.
pub struct StopSignals<'py> {
    /// Python changes dispositions only under the GIL, and so does this.
    _py: Python<'py>,
    count_before: usize,
}

/// The handler that one of the two signals had.
struct Original {
    signal: c_int,
    address: AtomicUsize,
    takes_details: AtomicBool,
    /// Whether ours was put in its place and not taken back. What displaced ours may then call it.
    may_be_called: AtomicBool,
}

static ORIGINALS: [Original; 2] = [Original::new(libc::SIGINT), Original::new(libc::SIGTERM)];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// Locked only with the GIL held, so never across a fork.
static LISTENERS: Mutex<usize> = Mutex::new(0);

impl<'py> StopSignals<'py> {
    pub fn listen(py: Python<'py>) -> Self {
        *LISTENERS.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        let listener = Self { _py: py, count_before: COUNT.load(SeqCst) };
        ORIGINALS.iter().for_each(Original::wrap);
        listener
    }

    pub fn have_come(&self) -> bool {
        // The job may have set a handler meanwhile.
        ORIGINALS.iter().for_each(Original::wrap);
        COUNT.load(SeqCst) != self.count_before
    }
}

impl Drop for StopSignals<'_> {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
        *listeners -= 1;
        if *listeners == 0 {
            ORIGINALS.iter().for_each(Original::restore);
        }
    }
}

impl Original {
    const fn new(signal: c_int) -> Self {
        let (takes_details, may_be_called) = (AtomicBool::new(false), AtomicBool::new(false));
        Self { signal, address: AtomicUsize::new(0), takes_details, may_be_called }
    }

    fn wrap(&self) {
        let Disposition(mut action) = Disposition::of(self.signal);
        let ours = count as *const () as usize;
        let could_loop =
            self.may_be_called.load(SeqCst) && action.sa_sigaction != self.address.load(SeqCst);
        let is_default = dyn_prof::embed::is_default_handler(action.sa_sigaction);
        if !could_loop && !is_default && ![libc::SIG_IGN, ours].contains(&action.sa_sigaction) {
            self.may_be_called.store(true, SeqCst);
            self.address.store(action.sa_sigaction, SeqCst);
            self.takes_details.store(action.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
            (action.sa_sigaction, action.sa_flags) = (ours, action.sa_flags | libc::SA_SIGINFO);
            Disposition(action).set(self.signal);
        }
    }

    fn restore(&self) {
        let Disposition(mut action) = Disposition::of(self.signal);
        if action.sa_sigaction == count as *const () as usize {
            action.sa_sigaction = self.address.load(SeqCst);
            self.may_be_called.store(false, SeqCst);
            if !self.takes_details.load(SeqCst) {
                action.sa_flags &= !libc::SA_SIGINFO;
            }
            Disposition(action).set(self.signal);
        }
    }
}

extern "C" fn count(signal: c_int, details: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type Detailed = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let Some(original) = ORIGINALS.iter().find(|it| it.signal == signal) else { return };
    let address = original.address.load(SeqCst);
    // SAFETY: `wrap` stored a function of the kind that its flags named before it installed this.
    unsafe {
        if original.takes_details.load(SeqCst) {
            std::mem::transmute::<usize, Detailed>(address)(signal, details, context);
        } else {
            std::mem::transmute::<usize, Plain>(address)(signal);
        }
    }
    // Last, so that Python knows of the signal before a pause ends for it.
    COUNT.fetch_add(1, SeqCst);
}
