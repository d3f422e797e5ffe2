//! Turns a recording into a trace's events.
//!
//! Viewers need the ranges of one thread to nest, so a range that does not, because it crosses a
//! step, a thread or another range, goes on an extra track.

use std::cmp::Reverse;
use std::collections::HashMap;

use dyn_prof_analysis::trace::Span;
use serde_json::{Map, Value};

use super::{Interval, Kind, MarkerRecording};

/// Above every real thread's id, which the kernel keeps under 2^22.
const FIRST_EXTRA_TRACK: u64 = 1 << 23;

impl MarkerRecording {
    /// Its events, and the names of its extra tracks. `label_steps` adds `ProfilerStep#N`.
    pub fn into_spans(self, label_steps: bool) -> (Vec<Span>, Vec<(u64, String)>) {
        let span = |name, category, interval: Interval, args| Span {
            name,
            category,
            thread: interval.thread,
            start_ns: interval.start_ns.wrapping_add(self.epoch_ns),
            duration_ns: Some(interval.end_ns - interval.start_ns),
            args,
        };
        let in_domain =
            |domain: String| Map::from_iter([("domain".to_owned(), Value::from(domain))]);

        let mut spans = Vec::new();
        for &(step, interval) in &self.steps {
            if label_steps {
                let name = format!("ProfilerStep#{step}");
                spans.push(span(name, "user_annotation", interval, Map::new()));
            }
            spans.push(span(format!("step {step}"), "mstx", interval, in_domain("default".into())));
        }

        let mut tracks = Tracks::new(self.steps.iter().map(|(_, interval)| *interval).collect());
        let mut markers = self.markers;
        markers.sort_by_key(|it| (it.interval.start_ns, Reverse(it.interval.end_ns)));
        for marker in markers {
            let mut event = span(marker.message, "mstx", marker.interval, in_domain(marker.domain));
            match marker.kind {
                Kind::Mark => event.duration_ns = None,
                Kind::Range => event.thread = tracks.place(marker.interval),
                Kind::Handover => event.thread = tracks.place_aside(marker.interval),
                Kind::Unfinished => {
                    event.thread = tracks.place_aside(marker.interval);
                    event.args.insert("unfinished".to_owned(), true.into());
                }
            }
            spans.push(event);
        }
        let names = (0..tracks.extra_ends.len() as u64)
            .map(|n| (FIRST_EXTRA_TRACK + n, format!("mstx ranges {}", n + 1)));
        (spans, names.collect())
    }
}

/// Takes ranges in order of their start.
struct Tracks {
    steps: Vec<Interval>,
    /// For each thread, the ends of the ranges that are open on it, innermost last.
    open_ends: HashMap<u64, Vec<u64>>,
    /// For each extra track, when it is free again.
    extra_ends: Vec<u64>,
}

impl Tracks {
    fn new(steps: Vec<Interval>) -> Self {
        Self { steps, open_ends: HashMap::new(), extra_ends: Vec::new() }
    }

    fn place(&mut self, range: Interval) -> u64 {
        let step = self.steps.get(self.steps.partition_point(|step| step.end_ns <= range.start_ns));
        let crosses_step =
            step.is_some_and(|step| step.thread == range.thread && step.end_ns < range.end_ns);
        let ends = self.open_ends.entry(range.thread).or_default();
        while ends.pop_if(|end| *end <= range.start_ns).is_some() {}
        if crosses_step || ends.last().is_some_and(|&end| end < range.end_ns) {
            return self.place_aside(range);
        }
        ends.push(range.end_ns);
        range.thread
    }

    fn place_aside(&mut self, range: Interval) -> u64 {
        /// A job that never ends its ranges must not get a track for each.
        const MOST: usize = 64;
        let free = self.extra_ends.iter().position(|&end| end <= range.start_ns);
        let index = free.unwrap_or(self.extra_ends.len().min(MOST - 1));
        self.extra_ends.resize(self.extra_ends.len().max(index + 1), 0);
        self.extra_ends[index] = range.end_ns;
        FIRST_EXTRA_TRACK + index as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranges_that_do_not_nest_leave_their_thread() {
        let on = |thread, start_ns, end_ns| Interval { thread, start_ns, end_ns };
        let mut tracks = Tracks::new(vec![on(1, 0, 100), on(1, 100, 200)]);
        let (first, second) = (FIRST_EXTRA_TRACK, FIRST_EXTRA_TRACK + 1);
        for (range, track, why) in [
            (on(1, 10, 50), 1, "inside a step"),
            (on(1, 20, 30), 1, "inside that range"),
            (on(1, 40, 60), first, "crosses that range"),
            (on(1, 55, 150), second, "crosses a step, while the first extra track is taken"),
            (on(2, 56, 150), 2, "its thread has no steps"),
            (on(1, 90, 110), first, "crosses a step, and the first extra track is free"),
        ] {
            assert_eq!(tracks.place(range), track, "{why}");
        }
    }
}
