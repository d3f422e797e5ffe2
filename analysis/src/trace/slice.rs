//! Cuts steps out of a trace, in three passes that hold none of its text.
//!
//! A device runs behind its host, so its work belongs to the step that launched it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{BufWriter, Read, Seek, Write};
use std::ops::{Range, RangeInclusive};

use super::json::quote;
use super::{Codec, Event, Item, TraceError, read};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sliced {
    /// Its steps, in order.
    pub steps: Vec<u64>,
    pub events: u64,
    pub kernels: u64,
    /// What it lacks, in words for the user.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SliceError {
    /// The trace could not be read, or the slice written.
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error("the trace marks no steps; record one with ProfilerStep#N ranges")]
    NoSteps,
    /// Its steps lie between these two, and none of them was asked for.
    #[error("the trace has none of those steps; choose from {0} to {1}")]
    OtherSteps(u64, u64),
}

/// Writes the `steps` of `source` to `out`, as a trace in strict JSON.
pub fn slice(
    mut source: impl Read + Seek,
    steps: RangeInclusive<u64>,
    codec: Codec,
    out: impl Write,
) -> Result<Sliced, SliceError> {
    let mut survey = Survey::default();
    let is_whole = pass(&mut source, |item| {
        survey.add(item);
        Ok(())
    })?;
    let mut sliced = Sliced::default();
    if !is_whole {
        sliced.warnings.push("the trace is cut short, so these steps may lack events".into());
    }
    if survey.dropped > 0 {
        sliced.warnings.push(format!("entries left out as beyond repair: {}", survey.dropped));
    }
    let mut choice = survey.choose(steps)?;
    let written = codec.compress(out, |out| write(&mut source, &mut choice, out, &mut sliced));
    written.map_err(TraceError::Write)??;
    sliced.steps.sort_unstable();
    sliced.steps.dedup();
    Ok(sliced)
}

/// Reads `source` from its start, and says whether it is whole.
fn pass(
    source: &mut (impl Read + Seek),
    visit: impl FnMut(Item<'_>) -> Result<(), TraceError>,
) -> Result<bool, TraceError> {
    source.rewind().map_err(TraceError::Read)?;
    match read(source, visit) {
        Err(TraceError::CutShort) => Ok(false),
        read => read.map(|()| true),
    }
}

fn write(
    source: &mut (impl Read + Seek),
    choice: &mut Choice,
    out: &mut dyn Write,
    sliced: &mut Sliced,
) -> Result<(), TraceError> {
    let mut out = BufWriter::new(out);
    let mut put = |text: &[u8]| out.write_all(text).map_err(TraceError::Write);
    let mut has_format = false;
    put(b"{\n")?;
    pass(source, |item| match item {
        Item::Member(member) if member.key != "traceEvents" => {
            has_format |= member.key == "format";
            put(format!("  {}: {},\n", quote(member.key), member.json).as_bytes())
        }
        Item::Event(event) => {
            choice.prepare(event);
            Ok(())
        }
        _ => Ok(()),
    })?;
    if !has_format {
        put(format!("  \"format\": {},\n", super::FORMAT).as_bytes())?;
    }
    put(b"  \"traceEvents\": [")?;
    pass(source, |item| {
        if let Item::Event(event) = item
            && choice.keeps(event)
        {
            put(if sliced.events == 0 { b"\n  " } else { b",\n  " })?;
            put(event.json())?;
            sliced.events += 1;
            sliced.kernels += u64::from(event.is_kernel());
            sliced.steps.extend(event.step());
        }
        Ok(())
    })?;
    put(b"\n  ]\n}\n")?;
    out.flush().map_err(TraceError::Write)
}

/// What the first pass learns.
#[derive(Default)]
struct Survey {
    steps: BTreeMap<u64, Range<i64>>,
    /// When the host launched each correlation id.
    launches: HashMap<u64, i64>,
    dropped: u64,
}

impl Survey {
    fn add(&mut self, item: Item<'_>) {
        self.dropped += u64::from(matches!(item, Item::Dropped));
        let Item::Event(event) = item else { return };
        let is_hosts = event.phase() == Some(b'X') && !event.is_on_device();
        let Some(time) = time_of(event).filter(|_| is_hosts) else { return };
        if let Some(step) = event.step() {
            self.steps.insert(step, time);
        } else if let Some(launch) = event.correlation() {
            self.launches.insert(launch, time.start);
        }
    }

    fn choose(self, steps: RangeInclusive<u64>) -> Result<Choice, SliceError> {
        let ends = self.steps.first_key_value().zip(self.steps.last_key_value());
        let ((&first, _), (&last, _)) = ends.ok_or(SliceError::NoSteps)?;
        let chosen = self.steps.into_iter().filter(|(step, _)| steps.contains(step));
        let window = chosen.map(|(_, time)| time).reduce(hull);
        let window = window.ok_or(SliceError::OtherSteps(first, last))?;
        Ok(Choice::new(steps, window, self.launches))
    }
}

/// Which events go into the slice.
struct Choice {
    steps: RangeInclusive<u64>,
    window: Range<i64>,
    launches: HashMap<u64, i64>,
    /// When each stream ran what the steps launched.
    streams: HashMap<Key, Range<i64>>,
    /// The flows and asynchronous ranges that start, and that end, within the window.
    started: HashSet<Key>,
    ended: HashSet<Key>,
    /// For each thread, whether each `B` event that awaits its `E` was kept.
    open: HashMap<Key, Vec<bool>>,
}

type Key = (Vec<u8>, Vec<u8>);

impl Choice {
    fn new(steps: RangeInclusive<u64>, window: Range<i64>, launches: HashMap<u64, i64>) -> Self {
        let (streams, started, ended, open) = Default::default();
        Self { steps, window, launches, streams, started, ended, open }
    }

    /// Must see every event before [`Self::keeps`] sees any.
    fn prepare(&mut self, event: &Event<'_>) {
        let Some(time) = time_of(event) else { return };
        let is_inside = self.window.contains(&time.start);
        match event.phase() {
            Some(b's' | b'b') if is_inside => _ = self.started.insert(link(event)),
            Some(b'f' | b'e') if is_inside => _ = self.ended.insert(link(event)),
            Some(b'X') if event.is_on_device() && self.launched(event) == Some(true) => {
                let busy = self.streams.entry(track(event)).or_insert(time.clone());
                *busy = hull(busy.clone(), time);
            }
            _ => {}
        }
    }

    fn keeps(&mut self, event: &Event<'_>) -> bool {
        if let Some(step) = event.step() {
            return self.steps.contains(&step);
        }
        let Some(time) = time_of(event) else { return event.phase() == Some(b'M') };
        let is_inside = self.window.contains(&time.start);
        self.launched(event).unwrap_or_else(|| match event.phase() {
            Some(b'M') => true,
            Some(b'B') => {
                self.open.entry(track(event)).or_default().push(is_inside);
                is_inside
            }
            Some(b'E') => self.open.get_mut(&track(event)).and_then(Vec::pop).unwrap_or(false),
            // Half of an arrow would point at nothing.
            Some(b's' | b't' | b'f' | b'b' | b'e') => {
                let link = link(event);
                is_inside && self.started.contains(&link) && self.ended.contains(&link)
            }
            // A device's annotations name no launch, but lie over the kernels that they mean.
            _ if event.raw_category() == b"gpu_user_annotation" => {
                let busy = self.streams.get(&track(event));
                busy.is_some_and(|busy| time.start < busy.end && busy.start < time.end)
            }
            _ => is_inside || time.start < self.window.start && time.end >= self.window.end,
        })
    }

    /// Whether the steps launched it, if its launch is in the trace.
    fn launched(&self, event: &Event<'_>) -> Option<bool> {
        self.launches.get(&event.correlation()?).map(|at| self.window.contains(at))
    }
}

fn time_of(event: &Event<'_>) -> Option<Range<i64>> {
    let start = event.start_ns()?;
    Some(start..start.saturating_add(event.duration_ns().unwrap_or(0)))
}

fn hull(a: Range<i64>, b: Range<i64>) -> Range<i64> {
    a.start.min(b.start)..a.end.max(b.end)
}

fn track(event: &Event<'_>) -> Key {
    let (pid, tid) = event.track();
    (pid.to_vec(), tid.to_vec())
}

fn link(event: &Event<'_>) -> Key {
    (event.raw_category().to_vec(), event.raw_id().to_vec())
}
