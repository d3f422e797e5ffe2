//! How a process ends, as far as it can tell that itself.

use serde::{Deserialize, Serialize};

use crate::finding::Frame;

/// Stored files have these by position, so add only at the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// It exited, or left the job to go on with something else, which counts as a status of 0.
    Exit {
        status: i32,
    },
    Exception {
        kind: String,
        message: String,
        frames: Vec<Frame>,
    },
    Signal {
        number: i32,
    },
    /// It had joined before it was known to be a rank, and has joined again or was none.
    Withdrawn,
}

/// How often the kernel's OOM killer has struck in a process's cgroup.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OomKills {
    /// The cgroup's file that counts them.
    pub file: String,
    pub count: u64,
}
