//! A track as rows, in the shape of their JSON.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Serialize, Serializer};

use crate::finding::Frame;
use crate::history::{self, EventKind, Measure, Span, TextId, Times};

#[derive(Debug, Default, Serialize)]
pub struct Tables<'a> {
    /// Those whose own times are known.
    pub steps: Vec<Step>,
    /// Each is whole, so the first and the last may reach beyond the selection.
    pub rolled_up: Vec<RolledUp>,
    pub numbers: Vec<Number<'a>>,
    pub memory: Vec<Memory>,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Step {
    pub step: u64,
    pub ms: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct RolledUp {
    pub first_step: u64,
    pub last_step: u64,
    pub min_ms: f64,
    pub typical_ms: f64,
    pub max_ms: f64,
    pub total_ms: f64,
}

/// The mean of `count` values, which were logged from `step` on.
#[derive(Debug, Serialize)]
pub struct Number<'a> {
    pub step: u64,
    pub name: &'a str,
    #[serde(serialize_with = "number_or_its_name")]
    pub value: f64,
    pub count: u32,
}

/// The most that was seen in some steps.
#[derive(Debug, Serialize)]
pub struct Memory {
    first_step: u64,
    last_step: u64,
    resident_bytes: Option<u64>,
    worker_bytes: Option<u64>,
    device_allocated_bytes: Option<u64>,
    device_reserved_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Event {
    first_step: u64,
    last_step: u64,
    kind: &'static str,
    /// Of the capture, the function or the number.
    name: Option<String>,
    reason: Option<String>,
    ms: Option<f64>,
}

impl<'a> Tables<'a> {
    pub(super) fn new(
        spans: &[Span],
        selected: &RangeInclusive<u64>,
        names: &'a BTreeMap<TextId, String>,
    ) -> Self {
        let is_selected = |first, last| first <= *selected.end() && last >= *selected.start();
        let mut tables = Self::default();
        for span in spans {
            // These may be of earlier steps than the span's own.
            let numbers = span.numbers.iter().filter(|it| selected.contains(&it.step));
            tables.numbers.extend(numbers.map(|it| Number {
                step: it.step,
                name: names.get(&it.name).map_or("", String::as_str),
                value: it.value,
                count: it.count,
            }));
            let last_step = span.first_step.saturating_add(span.steps.saturating_sub(1));
            if is_selected(span.first_step, last_step) {
                tables.add_steps(span, last_step, selected);
                tables.memory.extend(Memory::of(span, last_step));
            }
        }
        // A long event is in many spans, in parts that overlap.
        let (mut parts, mut events) =
            (Vec::from_iter(spans.iter().flat_map(|it| &it.events)), Vec::new());
        parts.sort_by_key(|it| it.first_step);
        parts.into_iter().for_each(|it| it.clone().add_to(&mut events));
        events.retain(|it| is_selected(it.first_step, it.last_step));
        Self { events: events.into_iter().map(Event::from).collect(), ..tables }
    }

    fn add_steps(&mut self, span: &Span, last_step: u64, selected: &RangeInclusive<u64>) {
        let timed = span.step_times().filter(|it| selected.contains(&it.0));
        self.steps.extend(timed.map(|(step, us)| Step { step, ms: ms(us) }));
        if let (Times::RolledUp { min_us, typical_us, max_us }, 1..) = (&span.times, span.steps) {
            let [min_ms, typical_ms, max_ms, total_ms] =
                [*min_us, *typical_us, *max_us, span.wall_us].map(ms);
            let first_step = span.first_step;
            self.rolled_up.push(RolledUp {
                first_step,
                last_step,
                min_ms,
                typical_ms,
                max_ms,
                total_ms,
            });
        }
    }
}

impl Memory {
    fn of(span: &Span, last_step: u64) -> Option<Self> {
        let bytes = |measure| Some(span.usage.get(measure)).filter(|&it| it > 0);
        let memory = Self {
            first_step: span.first_step,
            last_step,
            resident_bytes: bytes(Measure::ResidentBytes),
            worker_bytes: bytes(Measure::WorkerBytes),
            device_allocated_bytes: bytes(Measure::DeviceAllocatedBytes),
            device_reserved_bytes: bytes(Measure::DeviceReservedBytes),
        };
        memory.resident_bytes.or(memory.device_reserved_bytes).map(|_| memory)
    }
}

impl From<history::Event> for Event {
    fn from(history::Event { first_step, last_step, kind }: history::Event) -> Self {
        let event = |kind, name| Self { first_step, last_step, kind, name, reason: None, ms: None };
        match kind {
            EventKind::Capture { id } => event("capture", Some(id)),
            EventKind::Pause => event("pause", None),
            EventKind::Watchpoints => event("watchpoints", None),
            EventKind::Compilation { function, reason, us } => {
                Self { reason, ms: Some(ms(us)), ..event("compilation", Some(function)) }
            }
            EventKind::Nan { name } => event("nan", Some(name)),
            EventKind::OutOfMemory(it) => {
                event("out_of_memory", it.frames.first().map(Frame::brief))
            }
        }
    }
}

fn ms(us: u64) -> f64 {
    us as f64 / 1e3
}

/// JSON has no number for `NaN`, `inf` or `-inf`.
fn number_or_its_name<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if value.is_finite() { serializer.serialize_f64(*value) } else { serializer.collect_str(value) }
}
