//! From a trace's timeline to its figures.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::intervals::Intervals;
use super::model::{Device, Op, Rank, Step, Total};
use super::nesting::{self, Tally};
use super::role::{Role, Source};
use super::timeline::{Label, Span, Timeline};

type Windows = BTreeMap<u64, Range<i64>>;

pub fn measure(mut timeline: Timeline) -> Rank {
    let mut tallies = vec![Tally::default(); timeline.labels.len()];
    for track in &mut timeline.tracks {
        track.spans.sort_by_key(|span| (span.start, Reverse(span.end)));
        nesting::tally(&track.spans, &timeline.labels, &mut tallies);
    }
    let trace = Tallied { timeline: &timeline, tallies };

    let has_device = trace.has(|it| it.source == Source::Kernel);
    // A device's collectives leave only their launch on the host.
    let on_device = trace.has(|it| it.source == Source::Kernel && it.role == Role::Collective);
    let is_collective =
        |it: &Label| it.role == Role::Collective && it.source.is_device() == on_device;
    let is_kineto = trace.has(|it| matches!(it.source, Source::Operator | Source::Annotation));
    let operators = if is_kineto { Source::Operator } else { Source::Unknown };
    let computes = |it: &Label| {
        it.role == Role::Plain
            && if has_device { it.source.is_device() } else { it.source == operators }
    };

    let activity = Activity {
        compute: trace.when(computes),
        collective: trace.when(is_collective),
        data: trace.when(|it| it.role == Role::DataLoader),
        optimizer: trace.when(|it| it.role == Role::Optimizer),
    };
    let windows = trace.windows();
    Rank {
        rank: timeline.rank,
        steps: activity.steps(&windows, has_device),
        ops: trace.ops(operators),
        kernels: trace.totals(|it| it.source == Source::Kernel),
        collectives: trace.totals(is_collective),
        ranges: trace.totals(|it| is_users_range(it, &windows)),
        device: has_device.then(|| {
            let communicates = |it: &Label| on_device && is_collective(it);
            device(&activity.compute, &trace.when(communicates))
        }),
        collective_us: micros(activity.collective.length()),
        data_loader_us: micros(activity.data.length()),
        optimizer_us: micros(activity.optimizer.length()),
        ..Rank::default()
    }
}

fn is_users_range(label: &Label, steps: &Windows) -> bool {
    match label.source {
        Source::Annotation => label.role == Role::Plain,
        // We add one of these for each recorded step.
        Source::Marker => {
            let step = label.name.strip_prefix("step ").and_then(|number| number.parse().ok());
            !step.is_some_and(|step| steps.contains_key(&step))
        }
        _ => false,
    }
}

struct Tallied<'a> {
    timeline: &'a Timeline,
    /// One for each label.
    tallies: Vec<Tally>,
}

impl Tallied<'_> {
    fn labels(&self) -> impl Iterator<Item = (&Label, &Tally)> {
        self.timeline.labels.iter().zip(&self.tallies).filter(|(_, tally)| tally.count > 0)
    }

    fn spans(&self) -> impl Iterator<Item = (&Label, &Span)> {
        let spans = self.timeline.tracks.iter().flat_map(|track| &track.spans);
        spans.map(|span| (&self.timeline.labels[span.label], span))
    }

    fn has(&self, wanted: impl Fn(&Label) -> bool) -> bool {
        self.labels().any(|(label, _)| wanted(label))
    }

    fn when(&self, wanted: impl Fn(&Label) -> bool) -> Intervals {
        self.spans().filter(|(label, _)| wanted(label)).map(|(_, it)| it.start..it.end).collect()
    }

    fn windows(&self) -> Windows {
        let mut windows = Windows::new();
        for (label, span) in self.spans() {
            if let Role::Step(step) = label.role {
                let window = windows.entry(step).or_insert(span.start..span.end);
                *window = window.start.min(span.start)..window.end.max(span.end);
            }
        }
        windows
    }

    fn ops(&self, source: Source) -> Vec<Op> {
        let op = |(label, tally): (&Label, &Tally)| Op {
            name: label.name.clone(),
            count: tally.count,
            calls: tally.count - tally.echoes,
            total_us: micros(tally.sum - tally.echo_sum),
            self_us: micros(tally.own.max(0)),
        };
        let is_op = |it: &Label| it.source == source && !matches!(it.role, Role::Step(_));
        let mut ops: Vec<_> = self.labels().filter(|(label, _)| is_op(label)).map(op).collect();
        ops.sort_by(|a, b| b.self_us.total_cmp(&a.self_us));
        ops
    }

    fn totals(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Total> {
        let total = |(label, tally): (&Label, &Tally)| Total {
            name: label.name.clone(),
            count: tally.count,
            total_us: micros(tally.sum),
        };
        let mut totals: Vec<_> = self.labels().filter(|(it, _)| wanted(it)).map(total).collect();
        totals.sort_by(|a, b| b.total_us.total_cmp(&a.total_us));
        totals
    }
}

/// When each kind of work went on. They overlap.
struct Activity {
    compute: Intervals,
    collective: Intervals,
    data: Intervals,
    optimizer: Intervals,
}

impl Activity {
    fn steps(&self, windows: &Windows, has_device: bool) -> Vec<Step> {
        let Self { compute, collective, data, optimizer } = self;
        // A moment goes to the first that claims it. What the host does behind a busy device
        // costs nothing, whereas a loader's operators on the host are the loader's.
        let claims = if has_device {
            [compute, collective, data, optimizer]
        } else {
            [data, optimizer, compute, collective]
        };
        let mut so_far = Intervals::default();
        let claimed = claims.map(|claim| {
            so_far = so_far.union(claim);
            windows.values().map(|window| so_far.length_within(window)).collect::<Vec<_>>()
        });

        let step = |(index, (&step, window)): (usize, (&u64, &Range<i64>))| {
            let [a, b, c, d] = claimed.each_ref().map(|lengths| lengths[index]);
            let whole = window.end - window.start;
            let mut parts = [a, b - a, c - b, d - c, whole - d].map(millis);
            if !has_device {
                parts[..4].rotate_left(2);
            }
            let collective_ms = millis(collective.length_within(window));
            Step { step, ms: millis(whole), collective_ms, breakdown: parts.into() }
        };
        windows.iter().enumerate().map(step).collect()
    }
}

fn device(compute: &Intervals, communication: &Intervals) -> Device {
    let busy = compute.union(communication);
    Device {
        span_us: micros(busy.extent()),
        busy_us: micros(busy.length()),
        idle_us: micros(busy.extent() - busy.length()),
        compute_us: micros(compute.length()),
        communication_us: micros(communication.length()),
        overlap_us: micros(compute.length() - (busy.length() - communication.length())),
    }
}

fn micros(nanos: impl Into<i128>) -> f64 {
    nanos.into() as f64 / 1e3
}

fn millis(nanos: i64) -> f64 {
    nanos as f64 / 1e6
}
