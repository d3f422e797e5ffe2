//! An allocation that failed.

use serde::{Deserialize, Serialize};

use crate::finding::Frame;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shortage {
    pub asked_bytes: u64,
    /// What the device's allocator had handed out, or on the host what the process had in RAM.
    pub held_bytes: u64,
    /// What the device's allocator had taken for that. The host has none.
    pub reserved_bytes: Option<u64>,
    /// What the device, or the host and the cgroup, had left.
    pub free_bytes: Option<u64>,
    /// The job's own calls, innermost first.
    pub frames: Vec<Frame>,
}
