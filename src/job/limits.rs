//! Whether a running capture has taken too much memory. Time is the controller's concern.

use dyn_prof_monitor::receipt::Outcome;
use dyn_prof_monitor::request::{Compression, Limits, Request};

use crate::controller::Shortfall;
use crate::memory::MIB;

/// What a capture may add to the process.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    limits: Limits,
    resident_at_start: u64,
    /// See [`Manner::memory_factor`](crate::Manner::memory_factor).
    memory_factor: f64,
    /// Bytes recorded for each byte of the trace, at the most.
    bytes_per_disk_byte: f64,
}

impl Allowance {
    pub fn new(request: &Request, memory_factor: f64, resident_at_start: u64) -> Self {
        // A trace is about as large as its recording. Twice that leaves the exact cut to the end.
        let bytes_per_disk_byte = if request.compression == Compression::None { 2.0 } else { 60.0 };
        Self { limits: request.limits, resident_at_start, memory_factor, bytes_per_disk_byte }
    }

    /// Why the capture must end, given the process's memory and its share of what is free.
    pub fn check(&self, resident: u64, available: Option<u64>) -> Option<Shortfall> {
        /// Growth below this is as likely the allocator's as the capture's.
        const NOISE: f64 = 16.0;
        let Limits { max_memory_mb, max_disk_mb, .. } = self.limits;
        let grown = resident.saturating_sub(self.resident_at_start) as f64 / MIB;
        let peak = grown * self.memory_factor;
        let reason = if peak > max_memory_mb {
            format!(
                "the process grew by {grown:.0} MiB, and finishing any more would pass limits.max_memory_mb ({max_memory_mb}); raise that, or ask for fewer steps"
            )
        } else if grown > NOISE
            && available.is_some_and(|bytes| peak - grown > bytes as f64 / MIB / 2.0)
        {
            "the host or the job's cgroup is short of memory; ask for fewer steps".to_owned()
        } else if grown > NOISE && grown > max_disk_mb * self.bytes_per_disk_byte {
            format!(
                "the trace would pass limits.max_disk_mb ({max_disk_mb}); raise that, compress, or ask for fewer steps"
            )
        } else {
            return None;
        };
        Some(Shortfall(Outcome::Truncated, reason))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_ends_while_there_is_still_room_to_finish_it() {
        let mut request = Request::default();
        (request.limits.max_memory_mb, request.limits.max_disk_mb) = (800.0, 40.0);
        let reason = |request: &Request, grown_mib: u64, free_mib: u64| {
            let allowance = Allowance::new(request, 8.0, 1000 << 20);
            allowance.check((1000 + grown_mib) << 20, Some(free_mib << 20)).map(|it| it.1)
        };
        assert_eq!(reason(&request, 70, 10_000), None);
        assert!(reason(&request, 70, 900).unwrap().contains("short of memory"));
        assert!(reason(&request, 90, 10_000).unwrap().contains("max_disk_mb"));
        request.compression = Compression::Zstd;
        assert_eq!(reason(&request, 90, 10_000), None);
        assert!(reason(&request, 101, 10_000).unwrap().contains("max_memory_mb"));
    }
}
