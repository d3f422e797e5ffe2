//! Look inside a running training job without restarting it.
//!
//! ```no_run
//! # fn train(_: u32) {}
//! dyn_prof::init("run/prof");
//! for batch in 0..1000 {
//!     let range = dyn_prof::mstx::range("train");
//!     train(batch);
//!     drop(range);
//!     dyn_prof::step();
//! }
//! ```
//!
//! While it runs, save `run/prof/profiler_config.json` or type `dyn-prof profile`, and every rank
//! leaves a trace of the same steps. No call here panics or returns an error: what goes wrong is
//! logged, and the job goes on.

#![warn(missing_docs)]

// Each group uses only those below it.
#[doc(hidden)]
pub mod embed;
pub mod mstx;
mod process;

mod rank;

mod queries;
mod services;
mod tasks;

mod context;

mod options;

mod backend;
mod capture;
mod controller;
mod markers;
mod runtime;

mod exit_timeouts;
mod fatal_signals;
mod launch;
mod log;
mod memory;
mod sigterm;
mod stderr;
mod tensor_files;

use std::path::Path;

use dyn_prof_analysis::history::Ending;
pub use dyn_prof_protocol::public_status::{Paused, Status};
pub use dyn_prof_protocol::status::State;

pub use crate::backend::{Backend, Error, Placement, Probe, ProbeTraits};
pub use crate::capture::Capture;
pub use crate::options::Options;
use crate::process::{Process, Stepped};

/// Joins the job whose control directory is `path`, making it if it is absent.
///
/// An empty path means the one that the environment names, in `DYN_PROF_DIR` for one.
/// Returns whether that worked. If not, one error is logged and every other call does nothing.
/// See [`Options`] for another request file or backend.
pub fn init(path: impl AsRef<Path>) -> bool {
    Options::new().init(path)
}

/// Ends a step. While nothing is asked of the job, this costs about as much as reading the clock.
///
/// `dyn-prof pause` holds the job in here. `dyn-prof terminate` ends it in here, with [`shutdown`]
/// and [`std::process::exit`]: exit handlers run, and destructors do not.
#[inline]
pub fn step() {
    if let Stepped::Terminated(code) = Process::step() {
        Process::current().note_ending(Ending::Exit { status: code.into() });
        shutdown();
        std::process::exit(code.into());
    }
}

/// Records a number of the job's own, such as its loss, under the step that is under way.
///
/// The first 64 names are kept. `dyn-prof explain` reports a number that turns NaN.
pub fn log(name: &str, value: f64) {
    if let Some(process) = Process::existing() {
        process.add_number(None, name, value);
    }
}

/// Starts a capture in this process now, from the file `config` or else the job's own.
///
/// The file's `start_step` is ignored, and the rest of the current step is the capture's first.
pub fn start(config: Option<&Path>) {
    Process::current().with_stepper(|stepper| stepper.as_mut().map(|it| it.start(config)));
}

/// Sets the step counter, as after loading a checkpoint. A running capture still lasts its length.
pub fn set_step(step: u64) {
    Process::current().set_step(step);
}

/// What this rank is doing.
pub fn status() -> Status {
    Process::current().status()
}

/// Does what exit does anyway: ends a capture, waits for its files, and leaves the job.
pub fn shutdown() {
    if let Some(process) = Process::existing() {
        process.shutdown(false);
    }
}
