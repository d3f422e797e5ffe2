//! The events to be finalized, which can be gone through any number of times.

use std::path::Path;

use super::Additions;
use super::header::Header;
use crate::trace::json::Scanner;
use crate::trace::{Event, Item, TraceError, read_file};

/// The raw trace's events, and then the added ones.
pub struct Source<'a> {
    raw: Option<&'a Path>,
    additions: &'a Additions,
    base_ns: u64,
    /// About how many events there are.
    pub len: u64,
}

/// What was wrong with the raw trace.
#[derive(Default)]
pub struct Damage {
    pub repaired_members: u64,
    pub dropped: u64,
}

impl<'a> Source<'a> {
    /// Reads the raw trace through, since members that the output starts with may come last in it.
    pub fn survey(
        raw: Option<&'a Path>,
        additions: &'a Additions,
    ) -> Result<(Self, Header, Damage), TraceError> {
        let (mut header, mut damage) = (Header::default(), Damage::default());
        let mut len = (additions.spans.len() + additions.thread_names.len()) as u64;
        match raw {
            None => header = Header::with_base_time(additions.own_base_ns()),
            Some(path) => read_file(path, |item| {
                match item {
                    Item::Event(_) => len += 1,
                    Item::Member(member) if header.keep(member) => {
                        damage.repaired_members += u64::from(member.repaired);
                    }
                    Item::Member(_) | Item::Dropped => damage.dropped += 1,
                }
                Ok(())
            })?,
        }
        Ok((Self { raw, additions, base_ns: header.base_ns(), len }, header, damage))
    }

    /// Shows `visit` each event, and returns how many added ones were too deeply nested to show.
    pub fn for_each(
        &self,
        mut visit: impl FnMut(&Event<'_>) -> Result<(), TraceError>,
    ) -> Result<u64, TraceError> {
        if let Some(path) = self.raw {
            read_file(path, |item| match item {
                Item::Event(event) => visit(event),
                Item::Member(_) | Item::Dropped => Ok(()),
            })?;
        }
        let mut dropped = 0;
        for json in self.additions.events(self.base_ns) {
            match Event::scan(&mut Scanner::new(json.as_bytes())) {
                Some(event) => visit(&event)?,
                None => dropped += 1,
            }
        }
        Ok(dropped)
    }
}
