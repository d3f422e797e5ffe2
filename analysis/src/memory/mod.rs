//! What a job's allocations say: what the peak is made of, and what stays behind.
//!
//! A [`Log`] is replayed into blocks, each with its life and its use, and the rest is read off those.

mod blocks;
mod growth;
mod log;
mod peak;
mod reserved;

use std::collections::TryReserveError;

use serde::{Deserialize, Serialize};

pub use self::growth::{Growth, Kind, Object};
pub use self::log::{Event, LineId, Log, Place, Reachable, Site, Use};
pub use self::peak::{InModule, OnLine, Parts, Peak};
pub use self::reserved::Reserved;

/// One rank's answer. Its lists start with the largest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub growth: Vec<Growth>,
    /// `None` if no tensor was seen.
    pub peak: Option<Peak>,
}

impl Report {
    /// The peak is that of the device, if the log has one.
    ///
    /// # Errors
    /// The job may have left no memory for this, and must not be ended for that.
    pub fn of(mut log: Log) -> Result<Self, TryReserveError> {
        log.sort();
        let replay = blocks::Replay::of(&log)?;
        Ok(Self { growth: growth::find(&log, &replay), peak: peak::find(&log, &replay)? })
    }

    /// With at most `count` rows in each list.
    pub fn shortened(mut self, count: usize) -> Self {
        self.growth.truncate(count);
        if let Some(peak) = &mut self.peak {
            peak.modules.truncate(count);
            peak.lines.truncate(count);
        }
        self
    }
}
