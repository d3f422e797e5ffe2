//! What a device's caching allocator holds beyond what is in use.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reserved {
    pub reserved_bytes: u64,
    pub allocated_bytes: u64,
    /// What is free in segments that are partly in use, and so cannot be given back or joined.
    pub fragmented_bytes: u64,
    pub largest_free_bytes: u64,
}

impl Reserved {
    /// Adds a segment: the size of each of its blocks, and whether that is in use.
    pub fn add(&mut self, blocks: &[(u64, bool)]) {
        let is_partly_used = blocks.iter().any(|&(_, is_used)| is_used);
        for &(bytes, is_used) in blocks {
            self.reserved_bytes += bytes;
            if is_used {
                self.allocated_bytes += bytes;
            } else {
                self.fragmented_bytes += if is_partly_used { bytes } else { 0 };
                self.largest_free_bytes = self.largest_free_bytes.max(bytes);
            }
        }
    }
}
