//! A held Python thread: it gives up the GIL, and lets the job's signal handlers run.

use std::io::Read;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use dyn_prof::Error;
use dyn_prof::embed::{self, Interrupted};
use pyo3::prelude::*;

use crate::interrupt::{self, attached};
use crate::markers::text_of;

const SIGINT: u8 = 2;
const SIGTERM: u8 = 15;

/// Holds this thread at `module`, within a step.
#[pyfunction]
pub fn hold(why: &Bound<'_, PyAny>, module: &Bound<'_, PyAny>) -> PyResult<()> {
    embed::hold(&text_of(why), &text_of(module));
    interrupt::after(())
}

/// Whether the rank should hold at the module with this path and label.
#[pyfunction]
pub fn is_sought(path: &Bound<'_, PyAny>, label: &Bound<'_, PyAny>) -> bool {
    embed::seeks(&[&text_of(path), &text_of(label)])
}

/// Whether the update that an optimizer is about to make must be skipped.
#[pyfunction]
pub fn discards_update() -> bool {
    embed::discards_update()
}

/// See `Backend::wait`.
pub fn wait(turn: &mut (dyn FnMut() -> bool + Send)) -> Result<(), Error> {
    attached(|py| {
        let signals = Signals::listen(py);
        while py.detach(&mut *turn) {
            interrupt::run_handlers(py);
            if interrupt::is_pending() {
                return Ok(Err(Interrupted.into()));
            }
            // A handler that only sets a flag needs the job to go on and see that.
            if signals.as_ref().is_some_and(Signals::ask_to_stop) {
                return Ok(Err("it got SIGINT or SIGTERM".into()));
            }
        }
        Ok(Ok(()))
    })?
}

/// Learns which signals come, through Python's wakeup descriptor, and leaves the handlers alone.
struct Signals<'py> {
    py: Python<'py>,
    reader: UnixStream,
    _writer: UnixStream,
    /// The job's own descriptor, such as asyncio's, or -1.
    earlier: RawFd,
}

impl<'py> Signals<'py> {
    /// Only the main thread can, and only that runs handlers.
    fn listen(py: Python<'py>) -> Option<Self> {
        let (reader, writer) = UnixStream::pair().ok()?;
        reader.set_nonblocking(true).and(writer.set_nonblocking(true)).ok()?;
        let earlier = interrupt::ok(py, set_wakeup_fd(py, writer.as_raw_fd()))?;
        Some(Self { py, reader, _writer: writer, earlier })
    }

    fn ask_to_stop(&self) -> bool {
        let mut numbers = Vec::new();
        let _ = (&self.reader).read_to_end(&mut numbers);
        if self.earlier >= 0 && !numbers.is_empty() {
            let pass_on = |os: Bound<'_, PyModule>| {
                os.call_method1("write", (self.earlier, numbers.as_slice())).map(drop)
            };
            interrupt::ok(self.py, self.py.import("os").and_then(pass_on));
        }
        numbers.iter().any(|number| [SIGINT, SIGTERM].contains(number))
    }
}

impl Drop for Signals<'_> {
    fn drop(&mut self) {
        // Ours must not stay, even if the job has closed its own meanwhile.
        let restored = set_wakeup_fd(self.py, self.earlier);
        interrupt::ok(self.py, restored.or_else(|_| set_wakeup_fd(self.py, -1)));
        self.ask_to_stop();
    }
}

fn set_wakeup_fd(py: Python<'_>, descriptor: RawFd) -> PyResult<RawFd> {
    py.import("_signal")?.call_method1("set_wakeup_fd", (descriptor,))?.extract()
}
