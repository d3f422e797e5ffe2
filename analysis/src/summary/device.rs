//! How a device spent its time, and what the host did that cost it some.

use std::collections::BTreeMap;
use std::ops::Range;

use super::checked::Trace;
use super::intervals::Intervals;
use super::lines::Samples;
use super::model::{Device, DeviceLoss};
use super::parts::Parts;
use super::role::{Role, Source};
use super::steps::PerStep;
use super::timeline::Label;
use super::{largest, micros};
use crate::finding::Kind;

/// About what it takes to launch a kernel from Python.
const SMALL_KERNEL_NS: i64 = 10_000;
/// A longer gap before a kernel is more than its launch.
const MAX_LAUNCH_NS: i64 = 100_000;

pub fn measure(trace: &Trace, parts: &Parts) -> Device {
    let kernels = trace.spans().filter(|(label, _)| label.source == Source::Kernel);
    let communication: Intervals =
        kernels.filter(|it| it.0.role == Role::Collective).map(|it| it.1.range()).collect();
    let (compute, busy) = (parts.compute(), parts.compute().union(&communication));
    Device {
        span_us: micros(busy.extent()),
        busy_us: micros(busy.length()),
        idle_us: micros(busy.extent() - busy.length()),
        compute_us: micros(compute.length()),
        communication_us: micros(communication.length()),
        overlap_us: micros(compute.length() - (busy.length() - communication.length())),
    }
}

/// One event that cost the device time.
struct Loss<'a> {
    name: &'a str,
    range: Range<i64>,
    nanos: i64,
}

pub fn losses(trace: &Trace, parts: &Parts, samples: &Samples) -> Vec<DeviceLoss> {
    // The device would be idle in a wait for data, whatever else the host did.
    let occupied = parts.compute().union(parts.communication()).union(parts.data());
    let idle =
        |range: Range<i64>| (range.end - range.start).max(0) - occupied.length_within(&range);
    let losses = |wanted: fn(&Label) -> bool| {
        let spans = trace.spans().filter(move |(label, _)| wanted(label));
        spans.map(|(it, span)| Loss { name: &it.name, range: span.range(), nanos: span.length() })
    };

    // Without the wait, the host would have been that far ahead when the device next ran dry.
    let mut waits = waits(trace);
    let mut next = trace.steps.ends().max().unwrap_or(i64::MIN);
    for wait in waits.iter_mut().rev() {
        wait.nanos = wait.nanos.min(idle(wait.range.end..next.max(wait.range.end)));
        next = wait.range.start;
    }
    let copies = losses(|it| it.source == Source::Transfer && it.name.contains("Pageable"));
    let small = losses(|it| it.source == Source::Kernel && it.role.computes());
    let small = small.filter(|it| it.nanos < SMALL_KERNEL_NS).map(|it| {
        let before = occupied.gaps_in(it.range.start - MAX_LAUNCH_NS..it.range.start).last();
        let gap = before.filter(|gap| gap.end == it.range.start).map_or(0, |it| it.end - it.start);
        Loss { nanos: it.nanos + gap, ..it }
    });

    let line = waits.iter().max_by_key(|it| it.nanos);
    let line = line.and_then(|it| samples.line_at(it.range.start.midpoint(it.range.end)));
    let sums = [
        sum(Kind::DeviceSync, waits.into_iter(), trace).map(|it| DeviceLoss { line, ..it }),
        sum(Kind::UnpinnedCopies, copies, trace),
        sum(Kind::SmallKernels, small, trace),
    ];
    sums.into_iter().flatten().collect()
}

/// The host's waits for the device, in order. Each is the whole operator that waits, if one does.
fn waits(trace: &Trace) -> Vec<Loss<'_>> {
    let mut waits = Vec::new();
    for track in &trace.tracks {
        let (mut operator, mut counted_until) = (None::<(&str, Range<i64>)>, i64::MIN);
        for (label, span) in trace.spans_on(track) {
            operator.take_if(|(_, range)| range.end <= span.start);
            if label.name.starts_with("aten::") {
                operator.get_or_insert((&label.name, span.range()));
            }
            let is_wait = label.source == Source::Runtime && label.role == Role::Wait;
            if is_wait && span.start >= counted_until {
                let (name, range) = operator.clone().unwrap_or((&label.name, span.range()));
                counted_until = range.end;
                waits.push(Loss { name, nanos: range.end - range.start, range });
            }
        }
    }
    waits.sort_by_key(|it| it.range.start);
    waits
}

fn sum<'a>(
    kind: Kind,
    losses: impl Iterator<Item = Loss<'a>>,
    trace: &Trace,
) -> Option<DeviceLoss> {
    let (mut time, mut count, mut names) =
        (PerStep::default(), PerStep::default(), BTreeMap::new());
    for Loss { name, range, nanos } in losses {
        if let Some(step) = trace.steps.at(range.start) {
            time.add(step, nanos);
            count.add(step, 1);
            *names.entry(name).or_default() += nanos;
        }
    }
    Some(DeviceLoss {
        kind,
        name: largest(&names)?.to_owned(),
        line: None,
        typical_count: count.typical(&trace.steps),
        typical_us: time.typical(&trace.steps) / 1e3,
        total_us: time.total() / 1e3,
    })
}
