//! All that a summary keeps of a trace while it streams by: 24 bytes an event, and each name once.

use std::collections::HashMap;

use serde_json::Value;

use super::role::{Role, Source};
use crate::trace::{Event, Item};

/// Times stay under this, so that no sum or difference of two overflows.
const MAX_NS: i64 = 1 << 61;
/// Names that hold a counter or an address would otherwise take memory without bound.
const MAX_LABELS: usize = 1 << 17;
const OTHER_NAMES: &str = "(other names)";

/// A `pid` and a `tid`.
type TrackKey = (Vec<u8>, Vec<u8>);

/// One event's place in time.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    /// An index into [`Timeline::labels`].
    pub label: usize,
}

/// What events of the same category and name share.
#[derive(Debug)]
pub struct Label {
    pub name: String,
    pub source: Source,
    pub role: Role,
}

/// A thread or a stream.
#[derive(Debug, Default)]
pub struct Track {
    pub spans: Vec<Span>,
    /// The start and label of each `B` event that awaits its `E`, or `None` if it is of no use.
    open: Vec<Option<(i64, usize)>>,
}

#[derive(Debug, Default)]
pub struct Timeline {
    pub rank: Option<u32>,
    pub events: u64,
    pub labels: Vec<Label>,
    pub tracks: Vec<Track>,
    /// By source, and then by the name as it is written.
    label_ids: [HashMap<Box<[u8]>, usize>; Source::COUNT],
    track_ids: HashMap<TrackKey, usize>,
    /// Events come in runs from one track, which saves most look-ups.
    last_track: Option<(TrackKey, usize)>,
    unusable: u64,
    has_merged_names: bool,
}

impl Timeline {
    pub fn add(&mut self, item: Item<'_>) {
        match item {
            Item::Event(event) => self.add_event(event),
            Item::Member(member) if member.key == "distributedInfo" => {
                self.rank = rank_in(serde_json::from_str(member.json).unwrap_or_default());
            }
            Item::Member(_) => {}
            Item::Dropped => self.unusable += 1,
        }
    }

    /// What was lost on the way.
    pub fn warnings(&self) -> Vec<String> {
        let unended = self.tracks.iter().flat_map(|track| track.open.iter().flatten()).count();
        let lost = self.unusable + unended as u64;
        let warnings = [
            (lost > 0).then(|| format!("events left out as broken or without a time: {lost}")),
            self.has_merged_names
                .then(|| format!("names after the first {MAX_LABELS} count as {OTHER_NAMES}")),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn add_event(&mut self, event: &Event<'_>) {
        let Some(phase) = event.phase() else { return };
        self.events += 1;
        let start = || event.start_ns().filter(|start| (-MAX_NS..MAX_NS).contains(start));
        match phase {
            b'X' => {
                let Some(label) = self.label(event) else { return };
                let end = |start: i64| start.checked_add(event.duration_ns()?);
                let start = start();
                self.push(event, start.zip(start.and_then(end)), label);
            }
            b'B' => {
                let opening = start().zip(self.label(event));
                self.track(event).open.push(opening);
            }
            b'E' => {
                if let Some(Some((begun, label))) = self.track(event).open.pop() {
                    self.push(event, start().map(|end| (begun, end)), label);
                }
            }
            _ => {}
        }
    }

    fn push(&mut self, event: &Event<'_>, times: Option<(i64, i64)>, label: usize) {
        match times.filter(|&(start, end)| (start..MAX_NS).contains(&end)) {
            Some((start, end)) => self.track(event).spans.push(Span { start, end, label }),
            None => self.unusable += 1,
        }
    }

    fn label(&mut self, event: &Event<'_>) -> Option<usize> {
        let source = Source::of(event.raw_category())?;
        let ids = &mut self.label_ids[source as usize];
        if let Some(&id) = ids.get(event.raw_name()) {
            return Some(id);
        }
        let (mut key, mut name) = (event.raw_name(), event.name());
        let role = Role::of(source, &name);
        if self.labels.len() >= MAX_LABELS && role == Role::Plain {
            (key, name) = (OTHER_NAMES.as_bytes(), OTHER_NAMES.into());
            self.has_merged_names = true;
        }
        Some(*ids.entry(key.into()).or_insert_with(|| {
            self.labels.push(Label { name: name.into_owned(), source, role });
            self.labels.len() - 1
        }))
    }

    fn track(&mut self, event: &Event<'_>) -> &mut Track {
        let (pid, tid) = event.track();
        let id = match &self.last_track {
            Some((key, id)) if key.1 == tid && key.0 == pid => *id,
            _ => {
                let key = (pid.to_vec(), tid.to_vec());
                let id = self.track_ids.get(&key).copied().unwrap_or_else(|| {
                    self.track_ids.insert(key.clone(), self.tracks.len());
                    self.tracks.push(Track::default());
                    self.tracks.len() - 1
                });
                self.last_track = Some((key, id));
                id
            }
        };
        &mut self.tracks[id]
    }
}

/// The rank in a trace's `distributedInfo`. Tools that rewrite traces make `"1"` or `1.0` of it,
/// and `add_metadata` makes text of the whole object.
fn rank_in(info: Value) -> Option<u32> {
    let unquoted = |value: Value| match value {
        Value::String(text) => serde_json::from_str(&text).ok(),
        value => Some(value),
    };
    let rank = unquoted(unquoted(info)?.get_mut("rank")?.take())?.as_f64()?;
    (f64::from(rank as u32) == rank).then_some(rank as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_any_spelling_of_a_whole_number() {
        let rank =
            |json: &str| rank_in(serde_json::from_str(&format!(r#"{{"rank": {json}}}"#)).unwrap());
        assert_eq!(["1", "1.0", "1e0", r#""1""#, r#"" 1.0""#].map(rank), [Some(1); 5]);
        assert_eq!(["-1", "1.5", "1e10", "true", "null", r#""one""#].map(rank), [None; 6]);
        assert_eq!(rank_in(r#"{"rank": 2}"#.into()), Some(2));
    }
}
