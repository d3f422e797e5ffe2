//! One event, as a view of its text.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use super::json::{self, MAX_DEPTH, Scanner};
use super::time::parse_micros;

/// An event that is known to be strict JSON. Its fields are decoded only when asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event<'a> {
    json: &'a [u8],
    phase: &'a [u8],
    category: &'a [u8],
    name: &'a [u8],
    pid: &'a [u8],
    tid: &'a [u8],
    start: &'a [u8],
    duration: &'a [u8],
    id: &'a [u8],
    args: &'a [u8],
    /// Whether the file's text had to be changed to make it JSON.
    pub repaired: bool,
}

impl<'a> Event<'a> {
    /// The event at the start of a new scanner's text.
    pub(super) fn scan(scanner: &mut Scanner<'a>) -> Option<Self> {
        let mut event = Self::default();
        scanner.object(MAX_DEPTH, |key, value| match key {
            b"ph" => event.phase = value,
            b"cat" => event.category = value,
            b"name" => event.name = value,
            b"pid" => event.pid = value,
            b"tid" => event.tid = value,
            b"ts" => event.start = value,
            b"dur" => event.duration = value,
            b"id" => event.id = value,
            b"args" => event.args = value,
            _ => {}
        })?;
        event.json = scanner.scanned();
        Some(event)
    }

    /// The whole event, in valid UTF-8.
    pub fn json(&self) -> &'a [u8] {
        self.json
    }

    /// Its text with another `tid`, which it must have.
    pub(super) fn on_thread(&self, thread: u64) -> Vec<u8> {
        let (before, rest) =
            self.json.split_at(self.tid.as_ptr().addr() - self.json.as_ptr().addr());
        [before, thread.to_string().as_bytes(), &rest[self.tid.len()..]].concat()
    }

    /// The `ph` letter, such as `b'X'` for a complete event.
    pub fn phase(&self) -> Option<u8> {
        match self.phase {
            [b'"', letter, b'"'] => Some(*letter),
            _ => None,
        }
    }

    /// The `cat` field, or nothing.
    pub fn category(&self) -> Cow<'a, str> {
        json::decode(json::unquote(self.category))
    }

    /// The `name` field, or nothing.
    pub fn name(&self) -> Cow<'a, str> {
        json::decode(json::unquote(self.name))
    }

    /// The `cat` field as written, which is quicker to compare.
    pub(crate) fn raw_category(&self) -> &'a [u8] {
        json::unquote(self.category)
    }

    /// The `name` field as written.
    pub(crate) fn raw_name(&self) -> &'a [u8] {
        json::unquote(self.name)
    }

    /// The `id` field as written, which joins the ends of a flow.
    pub(crate) fn raw_id(&self) -> &'a [u8] {
        json::unquote(self.id)
    }

    /// The `pid` and `tid` fields as written: Kineto uses both numbers and names.
    pub fn track(&self) -> (&'a [u8], &'a [u8]) {
        (json::unquote(self.pid), json::unquote(self.tid))
    }

    /// When it starts, counted from the trace's base time.
    pub fn start_ns(&self) -> Option<i64> {
        parse_micros(json::unquote(self.start))
    }

    pub fn duration_ns(&self) -> Option<i64> {
        parse_micros(json::unquote(self.duration))
    }

    /// The JSON text of one of its `args`.
    pub fn arg(&self, name: &str) -> Option<&'a [u8]> {
        let mut found = None;
        Scanner::new(self.args).object(MAX_DEPTH, |key, value| {
            if key == name.as_bytes() {
                found = Some(value);
            }
        })?;
        found
    }

    pub fn parsed_args<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(self.args).ok()
    }

    /// One of its `args`, unless that is absent or of another type.
    pub fn parsed_arg<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(self.arg(name)?).ok()
    }

    /// The number shared by a launch, the device's work for it, and the flow between the two.
    pub fn correlation(&self) -> Option<u64> {
        let is_launch_flow = matches!(self.phase(), Some(b's' | b'f')) && self.is_in(&["ac2g"]);
        json::parse(if is_launch_flow { self.id } else { self.arg("correlation")? })
    }

    /// Whether it is a kernel's run.
    pub fn is_kernel(&self) -> bool {
        self.phase() == Some(b'X') && self.is_in(&["kernel"])
    }

    /// Whether it lies on a device's timeline, which lags behind the host's.
    pub fn is_on_device(&self) -> bool {
        self.is_in(&["kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "cuda_sync"])
    }

    /// N, if it is the host's `ProfilerStep#N`. Devices repeat that label on their own timelines.
    pub fn step(&self) -> Option<u64> {
        let number = json::parse(json::unquote(self.name).strip_prefix(b"ProfilerStep#")?)?;
        (self.phase() == Some(b'X') && !self.is_on_device()).then_some(number)
    }

    fn is_in(&self, categories: &[&str]) -> bool {
        let own = json::unquote(self.category);
        categories.iter().any(|category| own.eq_ignore_ascii_case(category.as_bytes()))
    }
}
