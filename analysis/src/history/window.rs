//! Some steps of one process.

use std::ops::{Range, RangeInclusive};

#[derive(Debug, Clone)]
pub struct Window {
    pub rank: u32,
    pub token: u64,
    /// From the start of the process. One that sets its counter back has the same steps again.
    pub wall_us: Range<u64>,
    pub steps: RangeInclusive<u64>,
}
