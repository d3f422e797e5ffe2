//! What `dyn_prof/_exiting.py` needs to end the process from a thread other than the main one.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use dyn_prof::embed::{Level, Process};
use dyn_prof_os::host::is_main_thread;
use pyo3::exceptions::PySystemExit;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::interrupt;
use crate::polling::call_on_main_thread;
use crate::signals::Disposition;

/// The signal that was reserved, or 0.
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static STATUS: AtomicI32 = AtomicI32::new(0);

/// The exception with which `step()` ends the job.
pub fn begin(py: Python<'_>, status: u8) -> PyErr {
    let exit = PySystemExit::new_err(status);
    if !is_main_thread() {
        let module = py.import("dyn_prof._exiting");
        if let Err(error) = module.and_then(|it| it.call_method1("begin", (exit.value(py),))) {
            Process::current().log(Level::Error, &format!("cannot end the main thread: {error}"));
        }
    }
    exit
}

/// Enters `handler` in Python's table, for a real-time signal that nobody uses.
///
/// Only a handler can end a `sleep` or a `select`, and only the main thread can set one, so it must
/// be there beforehand. The kernel goes on treating the signal as it did.
#[pyfunction]
pub fn reserve_signal(handler: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = handler.py();
    let mut unused = (libc::SIGRTMIN()..libc::SIGRTMAX()).rev().map(|it| (it, Disposition::of(it)));
    if let Some((number, disposition)) = unused.find(|it| it.1.is_default()) {
        let set = py.import("_signal").and_then(|it| it.call_method1("signal", (number, handler)));
        disposition.set(number);
        SIGNAL.store(interrupt::ok(py, set).map_or(0, |_| number), Relaxed);
    }
    interrupt::after(())
}

/// Has the main thread call the reserved signal's handler soon. This is safe in a signal handler.
pub fn trip_reserved_signal() {
    // SAFETY: it needs no GIL, and refuses the number 0.
    unsafe { ffi::PyErr_SetInterruptEx(SIGNAL.load(Relaxed)) };
}

/// Has the main thread call `handler` before it runs any other Python code.
#[pyfunction]
pub fn interrupt_main(handler: Bound<'_, PyAny>) -> PyResult<()> {
    let (py, number) = (handler.py(), SIGNAL.load(Relaxed));
    let is_reserved =
        number != 0 && py.import("_signal")?.call_method1("getsignal", (number,))?.is(&handler);
    if !is_reserved {
        // That leaves a main thread which is blocked as it is.
        call_on_main_thread(handler.unbind());
        return Ok(());
    }
    Disposition::interrupting().set(number);
    // SAFETY: both take only numbers. A process's id is also that of its main thread.
    unsafe {
        ffi::PyErr_SetInterruptEx(number);
        libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), number);
    }
    Ok(())
}

/// Has the process exit with `status` once the interpreter has ended.
#[pyfunction]
pub fn exit_finally_with(status: u8) {
    extern "C" fn exit() {
        std::process::exit(STATUS.load(Relaxed));
    }
    STATUS.store(status.into(), Relaxed);
    // SAFETY: the function uses nothing of Python's.
    unsafe { ffi::Py_AtExit(Some(exit)) };
}
