//! Reads one large file on several threads.
//!
//! Where an event ends can only be guessed from the middle of a file. A part counts only if the one
//! before it ends exactly where it began, so a wrong guess costs time and changes nothing.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::{BYTE_ORDER_MARK, Item, Parser, Place, loose, read};
use crate::parallel;
use crate::trace::json::Scanner;
use crate::trace::{Event, TraceError};

/// How far the end of an event is looked for.
const SEARCH_BYTES: u64 = 64 << 10;

/// As [`read`], in up to `count` parts, each of whose items are added to a `T` of its own.
///
/// Returns those in file order, and how the reading ended. A pipe or a compressed file is one part.
pub fn read_in_parts<T: Default + Send + Sync>(
    file: &File,
    count: usize,
    add: impl Fn(&mut T, Item<'_>) + Sync,
) -> (Vec<T>, Result<(), TraceError>) {
    let head = bytes_at(file, 0);
    let opening = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head).trim_ascii_start().first();
    let size = file.metadata().map_or(0, |it| it.len());
    let guesses = (1..count as u64).filter(|_| matches!(opening, Some(b'{' | b'[')));
    let ends = guesses.filter_map(|part| event_end(file, size / count as u64 * part));
    let mut starts = Vec::from_iter([0].into_iter().chain(ends));
    starts.sort_unstable();
    starts.dedup();

    let results = parallel::map(&starts, starts.len(), |&start| {
        let mut part = T::default();
        let visit = |item: Item<'_>| {
            add(&mut part, item);
            Ok(())
        };
        let stops = Vec::from_iter(starts.iter().filter(|&&it| it > start).map(|it| it - start));
        let ending = match start {
            0 if stops.is_empty() => read(file, visit).map(|()| None),
            0 => Parser::new(visit).run(Tail { file, offset: 0 }, &stops),
            offset => {
                let is_bare = opening == Some(&b'[');
                Parser { visit, place: Place::Events, is_bare, is_trace: true }
                    .run(Tail { file, offset }, &stops)
            }
        };
        (part, ending)
    });

    let (mut results, mut parts, mut skipped) = (results.into_iter(), Vec::new(), 0);
    while let Some((part, ending)) = results.nth(skipped) {
        parts.push(part);
        match ending {
            Ok(Some(stop)) => skipped = stop,
            ending => return (parts, ending.map(drop)),
        }
    }
    (parts, Ok(()))
}

/// The first place after `offset` that looks like the end of one event, with another behind it.
fn event_end(file: &File, offset: u64) -> Option<u64> {
    let text = bytes_at(file, offset);
    let end = memchr::memchr_iter(b'}', &text).map(|at| at + 1).find(|&end| {
        let next = Event::scan(&mut Scanner::new(loose::skip_separators(&text[end..])));
        next.is_some_and(|it| it.phase().is_some())
    });
    Some(offset + end? as u64)
}

/// Whatever is wrong with the file shows when it is read in earnest.
fn bytes_at(file: &File, offset: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = Tail { file, offset }.take(SEARCH_BYTES).read_to_end(&mut bytes);
    bytes
}

/// The rest of a file, with a position of its own.
struct Tail<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Tail<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(buffer, self.offset)?;
        self.offset += len as u64;
        Ok(len)
    }
}
