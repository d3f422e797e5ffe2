//! What keeps Python from the job's code after SIGTERM, and the captures guarded until then.

use dyn_prof::embed::{self, Process};
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCFunction;

use crate::exiting;
use crate::signals::Disposition;

#[pyfunction]
pub fn wait_for_death(py: Python<'_>) {
    py.detach(|| Process::current().wait_for_death());
}

/// Stands in for `os._exit`, which jobs call from SIGTERM handlers and from watchdogs.
#[pyfunction]
pub fn os_exit(py: Python<'_>, status: i32) -> PyResult<()> {
    py.detach(|| Process::current().exit_once_saved(status as u8));
    // This takes the thread as far as `interrupt::after`, and no further.
    Err(PySystemExit::new_err(status))
}

/// Does its work once in a process.
pub fn prepare(py: Python<'_>) -> PyResult<()> {
    static DONE: PyOnceLock<()> = PyOnceLock::new();
    embed::alert_with(alert_main_thread);
    DONE.get_or_try_init(py, || follow_handlers(py)).copied()
}

fn alert_main_thread() {
    // A data loader's workers get the signal too, and torch's handler would raise at their death.
    // SAFETY: it takes only numbers, and is safe in a signal handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    exiting::trip_reserved_signal();
}

/// A job's handler often cleans up, restores the default and sends the signal again at once. Every
/// call of `signal.signal` goes through `_signal.signal`, however it was imported.
fn follow_handlers(py: Python<'_>) -> PyResult<()> {
    let module = py.import("_signal")?;
    let set_handler = module.getattr("signal")?.unbind();
    let follower = PyCFunction::new_closure(py, Some(c"signal"), None, move |arguments, named| {
        let earlier = set_handler.call(arguments.py(), arguments, named);
        let number = arguments.get_item(0).and_then(|it| it.extract());
        if earlier.is_ok() && number.is_ok_and(|it| Disposition::of(it).is_default()) {
            Process::existing().inspect(|process| process.guard_signals());
        }
        earlier
    })?;
    module.setattr("signal", follower)
}
