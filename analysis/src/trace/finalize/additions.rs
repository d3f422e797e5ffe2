//! What the job adds to a backend's trace.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Map, Value, json};

use super::crossings::{RANGES_ASIDE, STEPS_ASIDE};
use crate::trace::json::quote;
use crate::trace::time::Micros;

/// A marker or range that was recorded outside the backend.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    pub name: String,
    pub category: &'static str,
    /// The id of the thread on whose track it is drawn.
    pub thread: u64,
    /// When it starts, in Unix time.
    pub start_ns: u64,
    /// How long it lasts, or `None` for an instant.
    pub duration_ns: Option<u64>,
    pub args: Map<String, Value>,
}

/// Everything in a finalized trace that does not come from the backend.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Additions {
    /// The process on whose tracks the spans are drawn.
    pub pid: u32,
    pub rank: u32,
    pub world_size: Option<u32>,
    pub metadata: Map<String, Value>,
    /// Markers and ranges, in any order.
    pub spans: Vec<Span>,
    /// Labels for the threads' tracks.
    pub thread_names: Vec<(u64, String)>,
}

impl Additions {
    /// A base time for a trace of these alone: near enough that viewers' floats keep nanoseconds.
    pub(super) fn own_base_ns(&self) -> u64 {
        let earliest = self.spans.iter().map(|span| span.start_ns).min().unwrap_or(0);
        earliest - earliest % 1_000_000_000
    }

    /// The text of each added event, timed from `base_ns`. The spans whose indices are in `aside`
    /// go beside their threads, as the labels of `steps_aside` have.
    pub(super) fn events(
        &self,
        base_ns: u64,
        steps_aside: &[u64],
        aside: &HashSet<usize>,
    ) -> impl Iterator<Item = String> {
        let ranges_aside = BTreeSet::from_iter(aside.iter().map(|&it| self.spans[it].thread));
        let beside = |what, offset: u64| {
            move |thread: u64| (thread.wrapping_add(offset), format!("{what} of thread {thread}"))
        };
        let names = (self.thread_names.iter().cloned())
            .chain(steps_aside.iter().copied().map(beside("steps", STEPS_ASIDE)))
            .chain(ranges_aside.into_iter().map(beside("mstx ranges", RANGES_ASIDE)));
        let names = names.map(|(thread, name)| {
            json!({"ph": "M", "name": "thread_name", "pid": self.pid, "tid": thread, "ts": 0,
                   "args": {"name": name}})
            .to_string()
        });
        names.chain(self.spans.iter().enumerate().map(move |(index, span)| {
            let offset = if aside.contains(&index) { RANGES_ASIDE } else { 0 };
            span.event(self.pid, span.thread.wrapping_add(offset), base_ns)
        }))
    }
}

impl Span {
    fn event(&self, pid: u32, tid: u64, base_ns: u64) -> String {
        let (category, name) = (quote(self.category), quote(&self.name));
        let start = Micros(i128::from(self.start_ns) - i128::from(base_ns));
        let (phase, extent) = match self.duration_ns {
            Some(duration) => ('X', format!(r#""dur": {}"#, Micros(duration.into()))),
            None => ('i', r#""s": "t""#.to_owned()),
        };
        let args = Value::Object(self.args.clone());
        format!(
            r#"{{"ph": "{phase}", "cat": {category}, "name": {name}, "pid": {pid}, "tid": {tid}, "ts": {start}, {extent}, "args": {args}}}"#
        )
    }
}
