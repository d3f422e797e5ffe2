//! How long a process that is ending waits for the results of its captures.

use std::time::Duration;

use crate::memory::MIB;

/// How much of a recording is finished in a second, on a slow machine.
pub const FINISHED_MIB_PER_SECOND: f64 = 10.0;
/// After SIGTERM: for receipts that have no results to wait for, and for their way between hosts.
pub const RECEIPT_GRACE: Duration = Duration::from_secs(4);

/// At exit, for a capture that ran for `took`. Finishing takes a few times as long.
pub fn exit_timeout(took: Duration) -> Duration {
    configured().unwrap_or((Duration::from_secs(20) + took * 10).min(Duration::from_secs(300)))
}

/// After SIGTERM, for a recording of `bytes`. Docker waits 10 s; Slurm, Kubernetes and `torchrun` 30 s.
pub fn sigterm_timeout(bytes: u64) -> Duration {
    let seconds = (bytes as f64 / MIB / FINISHED_MIB_PER_SECOND).clamp(9.0, 21.0);
    configured().unwrap_or(Duration::from_secs_f64(seconds))
}

fn configured() -> Option<Duration> {
    let seconds = std::env::var("DYN_PROF_EXIT_TIMEOUT").ok()?.trim().parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}
