//! A held Python thread: it gives up the GIL, and lets the job's signal handlers run.

use dyn_prof::Error;
use dyn_prof::embed::{Interrupted, Process};
use pyo3::prelude::*;

use crate::interrupt::{self, attached};
use crate::markers::text_of;
use crate::signals::StopSignals;

/// Holds this thread at `module`, within a step.
#[pyfunction]
pub fn hold(why: &Bound<'_, PyAny>, module: &Bound<'_, PyAny>) -> PyResult<()> {
    Process::current().hold(&text_of(why), &text_of(module));
    interrupt::after(())
}

/// Whether the rank should hold at the module with this path and label.
#[pyfunction]
pub fn is_sought(path: &Bound<'_, PyAny>, label: &Bound<'_, PyAny>) -> bool {
    Process::current().seeks(&[&text_of(path), &text_of(label)])
}

/// See `Runtime::wait`.
pub fn wait(turn: &mut (dyn FnMut() -> bool + Send)) -> Result<(), Error> {
    attached(|py| {
        let signals = StopSignals::listen(py);
        while py.detach(&mut *turn) {
            let is_asked_to_stop = signals.have_come();
            interrupt::run_handlers(py);
            if interrupt::is_pending() {
                return Ok(Err(Interrupted.into()));
            }
            // A handler that only sets a flag needs the job to go on and see that. And none runs
            // while the main thread waits for autograd's.
            if is_asked_to_stop {
                return Ok(Err("it got SIGINT or SIGTERM".into()));
            }
        }
        Ok(Ok(()))
    })?
}
