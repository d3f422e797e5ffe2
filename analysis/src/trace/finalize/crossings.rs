//! Finds our own ranges that do not nest with the backend's events, which viewers would drop.
//!
//! A step may end, and a marker begin or end, inside any range of the job's. Ours then go on a
//! track beside their thread's, and the job's stay where they are.

use std::collections::HashSet;
use std::ops::Range;

use super::Additions;
use crate::trace::choice::time_of;
use crate::trace::{Event, json};

/// Added to a thread's id. Both are above every other track's.
pub const STEPS_ASIDE: u64 = 1 << 25;
pub const RANGES_ASIDE: u64 = 1 << 26;

/// The backend's labels of steps. It writes a thread's events in the order of their starts.
#[derive(Default)]
pub struct Labels {
    latest: Option<(u64, Range<i64>)>,
    /// The threads on which an event outlasts the step that it began in.
    pub crossed: Vec<u64>,
}

impl Labels {
    pub fn add(&mut self, event: &Event<'_>) {
        let Some((thread, time)) = place_of(event) else { return };
        if event.step().is_some() {
            self.latest = Some((thread, time));
        } else if let Some((_, step)) = self.latest.as_ref().filter(|it| it.0 == thread)
            && step.start < time.start
            && time.start < step.end
            && step.end < time.end
            && !self.crossed.contains(&thread)
        {
            self.crossed.push(thread);
        }
    }
}

/// The spans that the job adds.
pub struct Added {
    /// Each end of each: its thread and time, the time of its other end, and its index. Sorted.
    ends: Vec<(u64, i64, i64, usize)>,
    pub crossed: HashSet<usize>,
}

impl Added {
    pub fn new(additions: &Additions, base_ns: u64) -> Self {
        let ends = additions.spans.iter().enumerate().filter_map(|(index, span)| {
            let start = span.start_ns.wrapping_sub(base_ns) as i64;
            let end = start.saturating_add_unsigned(span.duration_ns?);
            Some([(span.thread, start, end, index), (span.thread, end, start, index)])
        });
        let mut ends = Vec::from_iter(ends.flatten());
        ends.sort_unstable();
        Self { ends, crossed: HashSet::new() }
    }

    pub fn add(&mut self, event: &Event<'_>) {
        let Some((thread, time)) = place_of(event) else { return };
        let first = self.ends.partition_point(|it| (it.0, it.1) <= (thread, time.start));
        let inside = self.ends[first..].iter().take_while(|it| (it.0, it.1) < (thread, time.end));
        let crossing = inside.filter(|it| !(time.start..=time.end).contains(&it.2));
        self.crossed.extend(crossing.map(|it| it.3));
    }
}

fn place_of(event: &Event<'_>) -> Option<(u64, Range<i64>)> {
    let is_hosts = event.phase() == Some(b'X') && !event.is_on_device();
    Some((json::parse(event.track().1).filter(|_| is_hosts)?, time_of(event)?))
}
