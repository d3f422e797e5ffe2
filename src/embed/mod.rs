//! What the Python package needs beyond the public calls, by topic. Not a stable interface.

mod block;
pub mod pause;
pub mod sigterm;
pub mod steps;
pub mod watchpoints;

/// Markers that are known by a number, and not by a guard.
pub mod markers {
    pub use crate::mstx::{begin_range, end_range, is_recording, mark_in, next_range_id};
}

/// What it takes to implement [`Runtime`].
pub mod runtime {
    pub use crate::backend::{Interrupted, Native};
    pub use crate::capture::CollectiveCounts;
    pub use crate::runtime::{InspectRequest, Runtime, StackReader, WatchPhase, Watchpoints};
}

/// What a runtime's probes feed, and the capture of a block of code.
pub mod tasks {
    pub use super::block::Block;
    pub use crate::capture::{Hold, Throttle};
    pub use crate::tasks::crosscheck::{
        Comparison, Crosscheck, Reference, ReportSink, Site, Workers,
    };
    pub use crate::tasks::dump::{Choice, Dump, Entry};
}

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use crate::log::Level;
use crate::process::Process;
use crate::runtime::Runtime;
pub use crate::stderr::is_usable as stderr_is_usable;

/// [`init`](crate::init) for a runtime that calls [`shutdown`](crate::shutdown) at exit itself.
pub fn init(path: &Path, config: Option<PathBuf>, runtime: impl Runtime + 'static) -> bool {
    Process::current().init(path, config, Arc::new(runtime))
}

/// Writes a line to the job's log, or before `init` to standard error.
pub fn log(level: Level, text: &str) {
    Process::current().log(level, text);
}
