//! What the kernel, the interpreter and the device counted during a span.

use serde::{Deserialize, Serialize};

/// Stored files have these by position, so add only at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// The stepping thread's time on a core.
    CpuUs,
    /// The part of that which it spent in the kernel, to the nearest tick of 10 ms.
    SystemUs,
    /// The stepping thread's time ready to run, but without a core.
    CpuWaitUs,
    /// How long the cgroup was held back by its quota, summed over cores.
    ThrottledUs,
    /// How long the whole process did not run though it was not waiting for a core, as after SIGSTOP.
    StoppedUs,
    MinorFaults,
    /// Those that had to wait for a disk.
    MajorFaults,
    /// By the stepping thread's `read` calls, from any file or pipe.
    ReadBytes,
    WrittenBytes,
    GcUs,
    Collections,
    /// The most memory that the process had to itself, with its tensors in shared memory.
    ResidentBytes,
    DeviceAllocatedBytes,
    DeviceReservedBytes,
    /// How often the device's allocator had to free its cache and try again.
    DeviceAllocRetries,
    /// The lowest clock of the device's cores.
    DeviceClockMhz,
    /// NVML's bits for why the clock was held down.
    DeviceThrottleReasons,
    /// How often the stepping thread had woken, and was seen asleep where it had just slept before.
    Naps,
    /// The most that its loader workers had beyond what they inherited.
    WorkerBytes,
    /// The least that the host, and that the tightest cgroup, could still give.
    HostRoomBytes,
    CgroupRoomBytes,
    DeviceTotalBytes,
    /// How long the process's only GPU is known to have run no kernel.
    DeviceIdleUs,
    /// How long, within an unusual step, it is known to have run kernels nearly without a break.
    DeviceBusyUs,
}

impl Measure {
    /// The figure for two spans together.
    fn combine(self, a: u64, b: u64) -> u64 {
        match self {
            Self::ResidentBytes | Self::DeviceAllocatedBytes | Self::DeviceReservedBytes => {
                a.max(b)
            }
            Self::WorkerBytes | Self::DeviceTotalBytes => a.max(b),
            Self::DeviceClockMhz | Self::HostRoomBytes | Self::CgroupRoomBytes => a.min(b),
            Self::DeviceThrottleReasons => a | b,
            _ => a.saturating_add(b),
        }
    }

    /// Whether it adds up over time. The others are levels.
    pub fn is_counter(self) -> bool {
        self.combine(1, 1) == 2
    }
}

/// A measure that is absent was 0, or could not be read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage(Vec<(Measure, u64)>);

impl Usage {
    pub fn get(&self, measure: Measure) -> u64 {
        self.iter().find(|it| it.0 == measure).map_or(0, |it| it.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Measure, u64)> {
        self.0.iter().copied()
    }

    pub fn add(&mut self, measure: Measure, value: u64) {
        match self.0.iter_mut().find(|it| it.0 == measure) {
            _ if value == 0 => {}
            Some((_, known)) => *known = measure.combine(*known, value),
            None => self.0.push((measure, value)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(measure, value)| self.add(measure, value));
    }
}

impl FromIterator<(Measure, u64)> for Usage {
    fn from_iter<I: IntoIterator<Item = (Measure, u64)>>(figures: I) -> Self {
        let mut usage = Self::default();
        figures.into_iter().for_each(|(measure, value)| usage.add(measure, value));
        usage
    }
}
