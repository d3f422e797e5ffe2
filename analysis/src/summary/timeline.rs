//! All that a summary keeps of a trace while it streams by: 24 bytes an event, and each name once.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use indexmap::IndexMap;

use super::allocations::{self, Allocations};
use super::flops::Formula;
use super::header::Header;
use super::role::{Role, Source};
use crate::trace::TrackKey;
use crate::trace::{Event, Item};

/// Times stay under this, so that no sum or difference of two overflows.
const MAX_NS: i64 = 1 << 61;
/// Names that hold a counter or an address would otherwise take memory without bound.
pub const MAX_LABELS: usize = 1 << 17;
pub const OTHER_NAMES: &str = "(other names)";

/// An index into [`Timeline::labels`].
pub type LabelId = u32;

/// One event's place in time.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub label: LabelId,
    /// What it means depends on the source. 0 is nothing.
    detail: u32,
}

impl Span {
    pub fn range(&self) -> Range<i64> {
        self.start..self.end
    }

    pub fn length(&self) -> i64 {
        self.end - self.start
    }

    /// What a call of the driver and the device's work for it share.
    pub fn launch(&self) -> Option<u32> {
        self.detail.checked_sub(1)
    }

    /// An operator's floating-point operations.
    pub fn flops(&self) -> f64 {
        f32::from_bits(self.detail).into()
    }
}

/// What events of the same category and name share.
#[derive(Debug)]
pub struct Label {
    pub name: String,
    pub source: Source,
    pub role: Role,
    /// That of the first such event, if the source is unknown.
    pub category: String,
    pub formula: Option<Formula>,
    /// The name as it is written.
    key: Box<[u8]>,
}

/// One end of the arrow from an operator to the node that it made for the backward pass.
#[derive(Clone, Copy, Debug)]
pub struct LinkEnd {
    pub at: i64,
    pub id: u64,
}

/// A thread or a stream.
#[derive(Debug, Default)]
pub struct Track {
    pub spans: Vec<Span>,
    pub link_starts: Vec<LinkEnd>,
    pub link_ends: Vec<LinkEnd>,
    /// The start and label of each `B` event that awaits its `E`, or `None` if it is of no use.
    open: Vec<Option<(i64, LabelId)>>,
    /// The times of the `E` events whose `B` may be in an earlier part of the file.
    early_ends: Vec<Option<i64>>,
}

/// How many events were left out, and why.
#[derive(Debug, Default)]
pub struct Losses {
    pub broken: u64,
    /// They end before they begin, or last longer than they can have.
    pub impossible: u64,
    pub has_merged_names: bool,
}

#[derive(Debug, Default)]
pub struct Timeline {
    pub header: Header,
    pub events: u64,
    pub labels: Vec<Label>,
    pub tracks: IndexMap<TrackKey, Track>,
    /// The `pid`s that are named as devices are.
    pub devices: HashSet<Vec<u8>>,
    pub allocations: Allocations,
    pub losses: Losses,
    /// By source, and then by the name as it is written.
    label_ids: [HashMap<Box<[u8]>, LabelId>; Source::COUNT],
    /// Events come in runs from one track, which saves most look-ups.
    last_track: usize,
}

impl Timeline {
    pub fn add(&mut self, item: Item<'_>) {
        match item {
            Item::Event(event) => self.add_event(event),
            Item::Member(member) => self.header.add(member),
            Item::Dropped => self.losses.broken += 1,
        }
    }

    /// Adds the part of the file that follows.
    pub fn append(&mut self, later: Self) {
        self.header.append(later.header);
        self.events += later.events;
        self.allocations.append(later.allocations);
        self.devices.extend(later.devices);
        self.losses.broken += later.losses.broken;
        self.losses.impossible += later.losses.impossible;
        self.losses.has_merged_names |= later.losses.has_merged_names;
        let ids = later.labels.into_iter().map(|it| self.intern(it));
        let ids = Vec::from_iter(ids);
        let renamed = |id: LabelId| ids[id as usize];
        for (key, mut more) in later.tracks {
            let track = self.tracks.entry(key).or_default();
            more.early_ends.into_iter().for_each(|end| track.end(end, &mut self.losses));
            track.open.extend(more.open.iter().map(|it| it.map(|(at, id)| (at, renamed(id)))));
            track
                .spans
                .extend(more.spans.iter().map(|it| Span { label: renamed(it.label), ..*it }));
            track.link_starts.append(&mut more.link_starts);
            track.link_ends.append(&mut more.link_ends);
        }
    }

    /// How many events have begun and not ended.
    pub fn unended(&self) -> u64 {
        self.tracks.values().flat_map(|track| track.open.iter().flatten()).count() as u64
    }

    /// The label of the same name as `id`, from another source.
    pub fn relabel(&mut self, id: LabelId, source: Source) -> LabelId {
        let Label { name, key, .. } = &self.labels[id as usize];
        self.intern(Label::new(source, key, name.clone()))
    }

    fn add_event(&mut self, event: &Event<'_>) {
        let Some(phase) = event.phase() else { return };
        self.events += 1;
        let start = || event.start_ns().filter(|start| (-MAX_NS..MAX_NS).contains(start));
        match phase {
            b'X' => {
                let Some(label) = self.label(event) else { return };
                let start = start();
                let end = start.and_then(|start| start.checked_add(event.duration_ns()?));
                let detail = self.labels[label as usize].detail_of(event).unwrap_or(0);
                let track = self.track(event);
                self.tracks[track].push(start.zip(end), label, detail, &mut self.losses);
            }
            b'B' => {
                let (opening, track) = (start().zip(self.label(event)), self.track(event));
                self.tracks[track].open.push(opening);
            }
            b'E' => {
                let track = self.track(event);
                self.tracks[track].end(start(), &mut self.losses);
            }
            b's' | b'f' if event.raw_category() == b"fwdbwd" => {
                let id = str::from_utf8(event.raw_id()).ok().and_then(|it| it.parse().ok());
                let track = self.track(event);
                let Track { link_starts, link_ends, .. } = &mut self.tracks[track];
                let ends = if phase == b's' { link_starts } else { link_ends };
                ends.extend(start().zip(id).map(|(at, id)| LinkEnd { at, id }));
            }
            b'i' if event.raw_name() == allocations::EVENT_NAME => {
                start().into_iter().for_each(|at| self.allocations.add(event, at));
            }
            b'M' if names_a_device(event) => _ = self.devices.insert(event.track().0.to_vec()),
            _ => {}
        }
    }

    fn label(&mut self, event: &Event<'_>) -> Option<LabelId> {
        let source = Source::of(event.raw_category())?;
        if let Some(&id) = self.label_ids[source as usize].get(event.raw_name()) {
            return Some(id);
        }
        let mut label = Label::new(source, event.raw_name(), event.name().into_owned());
        if source == Source::Unknown {
            label.category = event.category().into_owned();
        }
        Some(self.intern(label))
    }

    fn intern(&mut self, mut label: Label) -> LabelId {
        let ids = &mut self.label_ids[label.source as usize];
        let is_full = self.labels.len() >= MAX_LABELS;
        if is_full && label.role == Role::Plain && !ids.contains_key(&label.key) {
            label = Label::new(label.source, OTHER_NAMES.as_bytes(), OTHER_NAMES.into());
            self.losses.has_merged_names = true;
        }
        *ids.entry(label.key.clone()).or_insert_with(|| {
            self.labels.push(label);
            self.labels.len() as LabelId - 1
        })
    }

    fn track(&mut self, event: &Event<'_>) -> usize {
        let (pid, tid) = event.track();
        let last = self.tracks.get_index(self.last_track);
        if !last.is_some_and(|(key, _)| key.1 == tid && key.0 == pid) {
            let entry = self.tracks.entry((pid.to_vec(), tid.to_vec()));
            self.last_track = entry.index();
            entry.or_default();
        }
        self.last_track
    }
}

impl Label {
    fn new(source: Source, key: &[u8], name: String) -> Self {
        let formula = Formula::of(&name).filter(|_| source == Source::Operator);
        let role = Role::of(source, &name);
        Self { role, formula, name, source, category: String::new(), key: key.into() }
    }

    fn detail_of(&self, event: &Event<'_>) -> Option<u32> {
        match self.source {
            Source::Operator => Some((self.formula?.flops(event)? as f32).to_bits()),
            Source::Runtime | Source::Kernel | Source::Transfer => {
                Some((event.correlation()? as u32).wrapping_add(1))
            }
            _ => None,
        }
    }
}

impl Track {
    fn end(&mut self, end: Option<i64>, losses: &mut Losses) {
        match self.open.pop() {
            Some(Some((start, label))) => self.push(end.map(|it| (start, it)), label, 0, losses),
            Some(None) => {}
            None => self.early_ends.push(end),
        }
    }

    fn push(
        &mut self,
        times: Option<(i64, i64)>,
        label: LabelId,
        detail: u32,
        losses: &mut Losses,
    ) {
        match times {
            Some((start, end)) if (start..MAX_NS).contains(&end) => {
                self.spans.push(Span { start, end, label, detail });
            }
            Some(_) => losses.impossible += 1,
            None => losses.broken += 1,
        }
    }
}

/// Kineto labels its devices' processes, and torch_npu and XLA name them.
fn names_a_device(metadata: &Event<'_>) -> bool {
    const NAMES: [&str; 7] =
        ["GPU ", "/device:GPU:", "XPU ", "NPU ", "MTIA ", "HPU ", "Ascend Hardware"];
    let name: Option<String> = match metadata.raw_name() {
        b"process_name" => metadata.parsed_arg("name"),
        b"process_labels" => metadata.parsed_arg("labels"),
        _ => None,
    };
    name.is_some_and(|name| NAMES.iter().any(|it| name.starts_with(it)))
}
