//! Moves one trace's events to their tracks, ids and times in a merge. All else stays as written.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Write;

use super::processes::{Track, Tracks, is_heading};
use crate::trace::Event;
use crate::trace::json::{self, MAX_DEPTH, Scanner};
use crate::trace::time::Micros;

pub struct Rewriter {
    tracks: Tracks,
    shift_ns: i128,
    ids: Ids,
    text: Vec<u8>,
}

impl Rewriter {
    /// For the trace that is number `index` in the merge.
    pub fn new(index: usize, tracks: Tracks, shift_ns: i128) -> Self {
        let ids = Ids { first: index as u64 * 2 * PLAIN_IDS, others: HashMap::new() };
        Self { tracks, shift_ns, ids, text: Vec::new() }
    }

    pub fn headings(&self) -> impl Iterator<Item = String> {
        self.tracks.values().flat_map(Track::headings)
    }

    /// The event's new text, unless it has no place in the merge.
    pub fn rewrite(&mut self, event: &Event<'_>) -> Option<&[u8]> {
        let Self { tracks, shift_ns, ids, text } = self;
        let track = tracks.get(event.track().0).filter(|_| !is_heading(event))?;
        let start = event.start_ns().map(|start| Micros(i128::from(start) + *shift_ns));
        text.clear();
        text.push(b'{');
        Scanner::new(event.json()).object(MAX_DEPTH, |key, value| {
            if key == b"pid" {
                return;
            }
            for piece in [b"\"", key, b"\": "] {
                text.extend_from_slice(piece);
            }
            match (key, event.phase(), &start) {
                (b"ts", Some(b'M'), _) => text.push(b'0'),
                (b"ts", _, Some(start)) => put(text, start),
                // A counter's id is part of its name.
                (b"id" | b"bind_id", phase, _) if phase != Some(b'C') => put(text, ids.of(value)),
                (b"id2", ..) => match global_id(value) {
                    Some(id) => put(text, format_args!(r#"{{"global": "{:#x}"}}"#, ids.of(id))),
                    None => text.extend_from_slice(value),
                },
                // A global instant would be drawn across every rank.
                (b"s", ..) if value == br#""g""# => put(text, r#""p""#),
                _ => text.extend_from_slice(value),
            }
            text.extend_from_slice(b", ");
        })?;
        put(text, format_args!(r#""pid": {}}}"#, track.pid));
        Some(text)
    }
}

fn put(text: &mut Vec<u8>, value: impl Display) {
    // A vector takes all that it is given.
    let _ = write!(text, "{value}");
}

/// The id in an `id2`, unless it is local to its process.
fn global_id(id2: &[u8]) -> Option<&[u8]> {
    let mut global = None;
    Scanner::new(id2).object(MAX_DEPTH, |key, id| global = (key == b"global").then_some(id))?;
    global
}

const PLAIN_IDS: u64 = 1 << 32;

/// Gives flows and asynchronous ranges ids that no other trace has, and that a float holds exactly.
struct Ids {
    first: u64,
    /// Those that are not small numbers, as Kineto's are. Only these take memory.
    others: HashMap<Vec<u8>, u64>,
}

impl Ids {
    fn of(&mut self, id: &[u8]) -> u64 {
        let id = json::unquote(id);
        let next = PLAIN_IDS + self.others.len() as u64;
        let plain = json::parse(id).filter(|&number| number < PLAIN_IDS);
        self.first + plain.unwrap_or_else(|| *self.others.entry(id.to_owned()).or_insert(next))
    }
}
