//! What the Python package needs beyond the public calls. Not a stable interface.

mod block;
mod recompilation;
pub mod recorder;
pub mod watchpoints;

pub use self::block::Block;
pub use crate::backend::{Interrupted, Native};
pub use crate::capture::{CollectiveCounts, HoldGuard, Throttle};
pub use crate::context::Journal;
pub use crate::launch::is_step_asked_for;
pub use crate::log::Level;
pub use crate::memory::resident as resident_bytes;
pub use crate::mstx::{next_range_id, recorder};
pub use crate::process::{Process, Stepped};
pub use crate::rank::overlap::end_request;
pub use crate::rank::{EarlyJoin, Grounds};
pub use crate::runtime::{
    InspectRequest, Runtime, StackReader, ThreadReader, WatchPhase, Watchpoints, Whereabouts,
};
pub use crate::sigterm::{
    alert_with, freeze_main_thread, is_default as is_default_handler, is_dying,
};
pub use crate::stderr::is_usable as stderr_is_usable;
pub use crate::tasks::crosscheck::{Comparison, Crosscheck, Reference, ReportSink, Site, Workers};
pub use crate::tasks::dump::{Choice, Dump, Entry};
pub use crate::tasks::memory;
