//! What the job adds to a backend's trace.

use serde_json::{Map, Value, json};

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

    /// The text of each added event, timed from `base_ns`.
    pub(super) fn events(&self, base_ns: u64) -> impl Iterator<Item = String> {
        let names = self.thread_names.iter().map(|(thread, name)| {
            json!({"ph": "M", "name": "thread_name", "pid": self.pid, "tid": thread, "ts": 0,
                   "args": {"name": name}})
            .to_string()
        });
        names.chain(self.spans.iter().map(move |span| span.event(self.pid, base_ns)))
    }
}

impl Span {
    fn event(&self, pid: u32, base_ns: u64) -> String {
        let (category, name, tid) = (quote(self.category), quote(&self.name), self.thread);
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
