//! A rank's memory over its steps, in few enough points that a thousand ranks' fit.

use crate::history::{Measure, Span, Usage};
use crate::words::{bytes, number};

const MAX_POINTS: usize = 192;

/// The most that was in use, and the least that was free, up to the end of `step`. 0 is unknown.
#[derive(Debug, Clone, Copy)]
pub struct Point {
    pub step: u64,
    pub ms: f64,
    pub resident: u64,
    pub workers: u64,
    pub device: u64,
    pub device_total: u64,
    pub host_room: u64,
    pub cgroup_room: u64,
}

pub fn points(spans: &[Span]) -> Vec<Point> {
    let seen = Vec::from_iter(spans.iter().filter(|it| it.usage.get(Measure::ResidentBytes) > 0));
    let points = seen.chunks(seen.len().div_ceil(MAX_POINTS).max(1)).filter_map(|spans| {
        let (last, usage) =
            (spans.last()?, Usage::from_iter(spans.iter().flat_map(|it| it.usage.iter())));
        Some(Point {
            step: last.first_step.max(last.next_step().saturating_sub(1)),
            ms: last.end_us() as f64 / 1e3,
            resident: usage.get(Measure::ResidentBytes),
            workers: usage.get(Measure::WorkerBytes),
            device: usage.get(Measure::DeviceAllocatedBytes),
            device_total: usage.get(Measure::DeviceTotalBytes),
            host_room: usage.get(Measure::HostRoomBytes),
            cgroup_room: usage.get(Measure::CgroupRoomBytes),
        })
    });
    points.collect()
}

impl Point {
    pub fn on_host(&self) -> u64 {
        self.resident.saturating_add(self.workers)
    }

    /// The tighter of the host's and the cgroup's, and whose it is.
    pub fn room(&self) -> Option<(u64, &'static str)> {
        let rooms = [(self.host_room, "host"), (self.cgroup_room, "cgroup")];
        rooms.into_iter().filter(|it| it.0 > 0).min()
    }
}

/// Up to `count` of `points`, spread evenly from the first to the last, each as a step and its bytes.
pub fn curve(points: &[Point], count: usize, level: fn(&Point) -> u64) -> Vec<(u64, u64)> {
    let count = count.min(points.len());
    let chosen = (0..count).map(|it| &points[it * (points.len() - 1) / (count - 1).max(1)]);
    chosen.map(|it| (it.step, level(it))).collect()
}

/// "1.0 GiB at step 3, 2.0 GiB at step 90 and 3.1 GiB at step 177".
pub fn course(points: &[Point], level: fn(&Point) -> u64) -> Option<String> {
    let curve = curve(points, 4, level).into_iter();
    let mut told =
        Vec::from_iter(curve.map(|(step, it)| format!("{} at step {}", bytes(it), number(step))));
    let last = told.pop()?;
    Some(if told.is_empty() { last } else { format!("{} and {last}", told.join(", ")) })
}
