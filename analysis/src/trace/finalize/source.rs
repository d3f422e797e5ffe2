//! The events to be finalized, which can be gone through any number of times.

use std::path::Path;

use super::Additions;
use super::crossings::{Added, Labels, STEPS_ASIDE};
use super::header::Header;
use crate::trace::json::{self, Scanner};
use crate::trace::{Event, Item, TraceError, read_file};

/// The raw trace's events, and then the added ones.
pub struct Source<'a> {
    raw: Option<&'a Path>,
    additions: &'a Additions,
    base_ns: u64,
    /// The threads whose labels of steps go on a track of their own.
    steps_aside: Vec<u64>,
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
        let mut labels = Labels::default();
        let mut len = (additions.spans.len() + additions.thread_names.len()) as u64;
        match raw {
            None => header = Header::with_base_time(additions.own_base_ns()),
            Some(path) => read_file(path, |item| {
                match item {
                    Item::Event(event) => {
                        len += 1;
                        labels.add(event);
                    }
                    Item::Member(member) if header.keep(member) => {
                        damage.repaired_members += u64::from(member.repaired);
                    }
                    Item::Member(_) | Item::Dropped => damage.dropped += 1,
                }
                Ok(())
            })?,
        }
        Ok((
            Self { raw, additions, base_ns: header.base_ns(), steps_aside: labels.crossed, len },
            header,
            damage,
        ))
    }

    /// Shows `visit` each event, and returns how many added ones were too deeply nested to show.
    pub fn for_each(
        &self,
        mut visit: impl FnMut(&Event<'_>) -> Result<(), TraceError>,
    ) -> Result<u64, TraceError> {
        let mut added = Added::new(self.additions, self.base_ns);
        if let Some(path) = self.raw {
            read_file(path, |item| {
                let Item::Event(event) = item else { return Ok(()) };
                let thread = event.step().and_then(|_| json::parse(event.track().1));
                let Some(thread) = thread.filter(|it| self.steps_aside.contains(it)) else {
                    added.add(event);
                    return visit(event);
                };
                let moved = event.on_thread(thread.wrapping_add(STEPS_ASIDE));
                visit(&Event::scan(&mut Scanner::new(&moved)).unwrap_or(*event))
            })?;
        }
        let mut dropped = 0;
        for json in self.additions.events(self.base_ns, &self.steps_aside, &added.crossed) {
            match Event::scan(&mut Scanner::new(json.as_bytes())) {
                Some(event) => visit(&event)?,
                None => dropped += 1,
            }
        }
        Ok(dropped)
    }
}
