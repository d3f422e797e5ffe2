//! Which events belong to some steps, learnt in passes that hold none of the trace's text.
//!
//! A device runs behind its host, so its work belongs to the step that launched it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{Read, Seek};
use std::ops::{Range, RangeInclusive};

use super::{Event, Item, TraceError, read};

#[derive(Debug, thiserror::Error)]
pub enum SliceError {
    /// The trace could not be read, or the new one written.
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error("the trace marks no steps; record one with ProfilerStep#N ranges")]
    NoSteps,
    /// Its steps lie between these two, and none of them was asked for.
    #[error("the trace has none of those steps; choose from {0} to {1}")]
    OtherSteps(u64, u64),
}

/// Reads `source` from its start, and says whether it is whole.
pub fn pass(
    source: &mut (impl Read + Seek),
    visit: impl FnMut(Item<'_>) -> Result<(), TraceError>,
) -> Result<bool, TraceError> {
    source.rewind().map_err(TraceError::Read)?;
    match read(source, visit) {
        Err(TraceError::CutShort) => Ok(false),
        read => read.map(|()| true),
    }
}

/// What the first pass learns.
#[derive(Default)]
pub struct Survey {
    steps: BTreeMap<u64, Range<i64>>,
    /// When the host launched each correlation id.
    launches: HashMap<u64, i64>,
    dropped: u64,
    is_whole: bool,
}

impl Survey {
    /// Reads `source`, and shows `visit` each item too.
    pub fn of(
        source: &mut (impl Read + Seek),
        mut visit: impl FnMut(Item<'_>),
    ) -> Result<Self, TraceError> {
        let mut survey = Self::default();
        survey.is_whole = pass(source, |item| {
            survey.add(item);
            visit(item);
            Ok(())
        })?;
        Ok(survey)
    }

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

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// When the host ran each step.
    pub fn steps(&self) -> &BTreeMap<u64, Range<i64>> {
        &self.steps
    }

    /// When the host launched the work that has this correlation id.
    pub fn launch(&self, correlation: u64) -> Option<i64> {
        self.launches.get(&correlation).copied()
    }

    /// What was lost of the trace, in words for the user.
    pub fn warnings(&self) -> Vec<String> {
        let cut =
            (!self.is_whole).then(|| "the trace is cut short, so its steps may lack events".into());
        let dropped = (self.dropped > 0)
            .then(|| format!("entries left out as beyond repair: {}", self.dropped));
        cut.into_iter().chain(dropped).collect()
    }

    pub fn choose(self, steps: RangeInclusive<u64>) -> Result<Choice, SliceError> {
        let ends = self.steps.first_key_value().zip(self.steps.last_key_value());
        let ((&first, _), (&last, _)) = ends.ok_or(SliceError::NoSteps)?;
        let chosen = self.steps.into_iter().filter(|(step, _)| steps.contains(step));
        let window = chosen.map(|(_, time)| time).reduce(hull);
        let window = window.ok_or(SliceError::OtherSteps(first, last))?;
        Ok(Choice::new(steps, window, self.launches))
    }
}

/// Which events belong to the chosen steps.
pub struct Choice {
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
    pub fn prepare(&mut self, event: &Event<'_>) {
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

    pub fn keeps(&mut self, event: &Event<'_>) -> bool {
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

pub fn time_of(event: &Event<'_>) -> Option<Range<i64>> {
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
