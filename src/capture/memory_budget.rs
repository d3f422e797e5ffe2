//! Whether a running capture has taken too much memory. Time is the controller's concern.

use std::time::Duration;

use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::request::{Compression, Limits, Request, TaskKind};

use super::BACKLOG_SHARE;
use crate::controller::StopReason;
use crate::exit_timeouts::FINISHED_MIB_PER_SECOND;
use crate::memory::MIB;

/// How long a capture that must end may wait for a boundary, before it is ended within the step.
const GRACE: Duration = Duration::from_millis(15);
/// How long it may go on growing after the check that ends it.
const LATENCY: Duration = Duration::from_millis(150);
/// Growth below this is as likely the allocator's as the capture's.
const NOISE_MIB: f64 = 16.0;
/// The memory factors are upper bounds, so a recording is dropped only this far past its share.
const OVERSHOOT: f64 = 2.0;

/// The process's memory, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub resident: u64,
    /// The most of that which can be the capture's recording, if known.
    pub recorded: Option<u64>,
    /// Its share of what is free.
    pub available: Option<u64>,
}

/// What a capture may add to the process.
#[derive(Debug, Clone, Copy)]
pub struct MemoryBudget {
    limits: Limits,
    resident_at_start: u64,
    /// See [`ProbeTraits::memory_factor`](crate::ProbeTraits::memory_factor).
    memory_factor: f64,
    /// Bytes recorded for each byte of the trace, at the most.
    bytes_per_disk_byte: f64,
    /// The most MiB that it can add before it has ended, however fast it grows.
    max_rise: f64,
    /// How long the other ranks would wait, if finishing holds this one.
    collective_timeout: Option<Duration>,
    /// The time of the last check, and the growth in MiB then.
    last: Option<(Duration, f64)>,
    /// The growth in MiB a second that led up to it.
    last_rate: f64,
    exceeded_at: Option<Duration>,
}

impl MemoryBudget {
    pub fn new(
        request: &Request,
        memory_factor: f64,
        collective_timeout: Option<Duration>,
        resident_at_start: u64,
    ) -> Self {
        Self {
            limits: request.limits,
            resident_at_start,
            memory_factor,
            // A trace is about as large as its recording. Twice that leaves the exact cut to the end.
            bytes_per_disk_byte: if request.compression == Compression::None { 2.0 } else { 60.0 },
            max_rise: match request.task {
                // Their queues fill at the speed of memory, and then stop.
                TaskKind::Dump | TaskKind::Crosscheck => {
                    request.limits.max_memory_mb * BACKLOG_SHARE
                }
                _ => f64::INFINITY,
            },
            collective_timeout,
            last: None,
            last_rate: 0.0,
            exceeded_at: None,
        }
    }

    /// Whether the process has grown by enough for the host's free memory to matter.
    pub fn has_grown(&self, resident: u64) -> bool {
        self.growth(Usage { resident, ..Usage::default() }).0 > NOISE_MIB
    }

    /// Whether the capture has had its chance to end at a boundary.
    pub fn is_past_grace(&self, time: Duration) -> bool {
        self.exceeded_at.is_some_and(|then| time >= then + GRACE)
    }

    /// Why the capture must end, if it must.
    pub fn check(&mut self, usage: Usage, time: Duration) -> Option<StopReason> {
        let reason = self.excess(usage, time)?;
        self.exceeded_at.get_or_insert(time);
        Some(StopReason(Outcome::Truncated, reason))
    }

    /// Why a recording that could not be stopped in time must not be finished, if so.
    pub fn refusal(&self, usage: Usage) -> Option<StopReason> {
        let (limit, recorded) = (self.limits.max_memory_mb, self.growth(usage).1);
        (recorded > NOISE_MIB && recorded * self.memory_factor > limit * OVERSHOOT).then(|| {
            StopReason(Outcome::Failed, format!(
                "it recorded {recorded:.0} MiB where it could not be stopped, and was dropped, since finishing that would pass limits.max_memory_mb ({limit}); raise that"
            ))
        })
    }

    /// In MiB: the process's, and the most of that which is the recording.
    fn growth(&self, usage: Usage) -> (f64, f64) {
        let grown = usage.resident.saturating_sub(self.resident_at_start) as f64 / MIB;
        (grown, usage.recorded.map_or(grown, |bytes| grown.min(bytes as f64 / MIB)))
    }

    fn excess(&mut self, usage: Usage, time: Duration) -> Option<String> {
        let Limits { max_memory_mb, max_disk_mb, .. } = self.limits;
        let (grown, recorded) = self.growth(usage);
        let rise = self.steady_rate(recorded, time) * LATENCY.as_secs_f64();
        let soon = recorded + rise.min(self.max_rise);
        let peak = grown - recorded + soon * self.memory_factor;
        let is_slow_to_finish =
            |timeout: Duration| recorded / FINISHED_MIB_PER_SECOND > timeout.as_secs_f64() / 2.0;
        if peak > max_memory_mb {
            Some(format!(
                "the process grew by {grown:.0} MiB, and finishing any more would pass limits.max_memory_mb ({max_memory_mb}); raise that, or ask for fewer steps"
            ))
        } else if recorded <= NOISE_MIB {
            None
        } else if usage.available.is_some_and(|bytes| peak - grown > bytes as f64 / MIB / 2.0) {
            Some("the host or the job's cgroup is short of memory; ask for fewer steps".to_owned())
        } else if recorded > max_disk_mb * self.bytes_per_disk_byte {
            Some(format!(
                "the trace would pass limits.max_disk_mb ({max_disk_mb}); raise that, compress, or ask for fewer steps"
            ))
        } else {
            self.collective_timeout.filter(|it| is_slow_to_finish(*it)).map(|timeout| format!(
                "finishing any more would hold this rank for too much of the {timeout:?} that collectives wait; ask for fewer steps"
            ))
        }
    }

    /// The lower of the last two rates of growth, so that one large allocation is no trend.
    fn steady_rate(&mut self, grown: f64, time: Duration) -> f64 {
        let earlier = self.last.replace((time, grown)).filter(|(then, _)| time > *then);
        let rate =
            earlier.map_or(0.0, |(then, before)| (grown - before) / (time - then).as_secs_f64());
        rate.min(std::mem::replace(&mut self.last_rate, rate)).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn request() -> Request {
        let mut request = Request::default();
        (request.limits.max_memory_mb, request.limits.max_disk_mb) = (800.0, 40.0);
        request
    }

    #[test]
    fn a_capture_ends_while_there_is_still_room_and_time_to_finish_it() {
        let reason = |request: &Request, timeout, grown_mib: u64, free_mib: u64| {
            let mut budget = MemoryBudget::new(request, 8.0, timeout, 1000 << 20);
            let (resident, available) = ((1000 + grown_mib) << 20, Some(free_mib << 20));
            budget.check(Usage { resident, available, recorded: None }, MS).map(|it| it.1)
        };
        let mut request = request();
        assert_eq!(reason(&request, Some(MS * 60_000), 70, 10_000), None);
        assert!(reason(&request, Some(MS * 10_000), 70, 10_000).unwrap().contains("collectives"));
        assert!(reason(&request, None, 70, 900).unwrap().contains("short of memory"));
        assert!(reason(&request, None, 90, 10_000).unwrap().contains("max_disk_mb"));
        request.compression = Compression::Zstd;
        assert_eq!(reason(&request, None, 90, 10_000), None);
        assert!(reason(&request, None, 101, 10_000).unwrap().contains("max_memory_mb"));
    }

    #[test]
    fn the_jobs_own_growth_counts_once() {
        let must_end = |mib: u64| {
            let usage = Usage { resident: mib << 20, recorded: Some(10 << 20), available: None };
            MemoryBudget::new(&request(), 8.0, None, 0).check(usage, MS).is_some()
        };
        assert_eq!([700, 750].map(must_end), [false, true]);
    }

    #[test]
    fn a_queue_that_fills_fast_is_not_foreseen_to_pass_its_bound() {
        let reason = |task, growth: [u64; 3], free_mib: u64| {
            let mut request = Request::default();
            (request.task, request.limits.max_memory_mb) = (task, 128.0);
            let mut budget = MemoryBudget::new(&request, 1.0, None, 0);
            (0..).zip(growth).find_map(|(tick, mib)| {
                let (resident, available) = (mib << 20, Some(free_mib << 20));
                let usage = Usage { resident, available, recorded: None };
                budget.check(usage, MS * 20 * tick).map(|it| it.1)
            })
        };
        for task in [TaskKind::Dump, TaskKind::Crosscheck] {
            assert_eq!(reason(task, [0, 16, 33], 10_000), None);
            assert!(reason(task, [0, 16, 33], 60).unwrap().contains("short of memory"));
            assert!(reason(task, [0, 50, 100], 10_000).unwrap().contains("max_memory_mb"));
        }
        assert!(reason(TaskKind::Profile, [0, 16, 33], 10_000).unwrap().contains("max_memory_mb"));
    }

    #[test]
    fn steady_growth_is_foreseen_and_one_jump_is_not() {
        let first_refused = |growth: &[u64]| {
            let mut budget = MemoryBudget::new(&request(), 8.0, None, 0);
            let mut checks = (0..).step_by(25).map(|ms| MS * ms).zip(growth);
            let (time, grown) = checks.find(|(at, mib)| {
                budget.check(Usage { resident: *mib << 20, ..Usage::default() }, *at).is_some()
            })?;
            assert!(!budget.is_past_grace(time) && budget.is_past_grace(time + GRACE));
            Some(*grown)
        };
        assert_eq!(first_refused(&[0, 15, 30, 45, 60, 75]), Some(30));
        assert_eq!(first_refused(&[0, 0, 75, 75, 75, 75]), None);
    }
}
