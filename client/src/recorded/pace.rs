//! How long to rest after a look at a job, so that looking again and again costs little.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Looking takes at most 2% of a core, and reads the job's disk a tenth of the time.
const REST_PER_CPU: u32 = 50;
const REST_PER_WALL: u32 = 10;

/// What `look` returns, and the rest that is due after it.
pub fn paced<T>(look: impl FnOnce() -> T) -> (T, Duration) {
    let (started, cpu_before) = (Instant::now(), cpu_time());
    let seen = look();
    let cpu = cpu_time().saturating_sub(cpu_before);
    (seen, (cpu * REST_PER_CPU).max(started.elapsed() * REST_PER_WALL))
}

/// Of the whole process, since several threads read a history.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
