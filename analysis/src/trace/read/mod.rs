//! The streaming reader. Strict JSON is scanned once, in place; only what fails that is repaired.

mod frame;
mod loose;
mod parts;
mod repair;
mod window;

use std::{fs::File, io::Read, path::Path};

use super::json::{self, Scanner};
use super::{Event, TraceError, codec};
use frame::{Framed, View};
pub use parts::read_in_parts;
use window::Window;

/// How much text is in view at first. It doubles until the item at hand fits.
const FIRST_VIEW: usize = 16 << 10;
/// The largest event or top-level member, which is what bounds the reader's memory.
const WIDEST_VIEW: usize = 32 << 20;
/// How much of the white space before an item stays in view, as a clue to the layout.
const MAX_GAP: usize = 256;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// One part of a trace.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// An element of `traceEvents`.
    Event(&'a Event<'a>),
    /// Any other top-level member. It may come before or after the events.
    Member(Member<'a>),
    /// Something beyond repair was passed over.
    Dropped,
}

#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub key: &'a str,
    /// Its value, in strict JSON.
    pub json: &'a str,
    /// Whether the file's text had to be changed to make it JSON.
    pub repaired: bool,
}

/// Like [`read`], from a file.
pub fn read_file(
    path: &Path,
    visit: impl FnMut(Item<'_>) -> Result<(), TraceError>,
) -> Result<(), TraceError> {
    read(File::open(path).map_err(TraceError::Read)?, visit)
}

/// Shows `visit` each item of a trace in file order, until it returns an error.
///
/// The trace may be plain, gzip or zstd, and an object or a bare array of events. If it is cut
/// short, all that is whole is visited before [`TraceError::CutShort`] is returned.
pub fn read(
    source: impl Read,
    visit: impl FnMut(Item<'_>) -> Result<(), TraceError>,
) -> Result<(), TraceError> {
    let text = codec::decompress(source).map_err(TraceError::Read)?;
    Parser::new(visit).run(text, &[]).map(drop)
}

#[derive(Clone, Copy)]
enum Place {
    Start,
    Members,
    Events,
    InOversizedEvent,
    End,
}

/// Takes a trace apart. Its methods return how much of the view they used, or `None` for more.
struct Parser<F> {
    visit: F,
    place: Place,
    is_bare: bool,
    /// Whether something was seen that other JSON does not have: `traceEvents`, or a phase.
    is_trace: bool,
}

impl<F: FnMut(Item<'_>) -> Result<(), TraceError>> Parser<F> {
    fn new(visit: F) -> Self {
        Self { visit, place: Place::Start, is_bare: false, is_trace: false }
    }

    /// Reads `text` to its end, or until an event ends at one of the sorted `stops`, whose index it
    /// then returns.
    fn run(mut self, text: impl Read, stops: &[u64]) -> Result<Option<usize>, TraceError> {
        let mut window = Window::new(text);
        if window.peek(BYTE_ORDER_MARK.len()) == BYTE_ORDER_MARK {
            window.advance(BYTE_ORDER_MARK.len());
        }
        let mut width = FIRST_VIEW;
        loop {
            if let (Place::Events, Ok(stop)) = (self.place, stops.binary_search(&window.passed)) {
                return Ok(Some(stop));
            }
            let unread = window.peek(width);
            let text = loose::skip_separators(unread);
            let gap = &unread[..unread.len() - text.len()];
            let at_end = unread.len() < width;
            if gap.len() > MAX_GAP {
                let excess = gap.len() - MAX_GAP;
                window.advance(excess);
                continue;
            }
            let view = View { gap, text, at_end, is_widest: at_end || width >= WIDEST_VIEW };
            let len = match self.take(view)? {
                Some(len) => gap.len() + len,
                None if at_end => break,
                None if view.is_widest => gap.len() + self.give_up(view)?,
                None => {
                    width *= 2;
                    continue;
                }
            };
            window.advance(len);
            width = FIRST_VIEW;
        }
        window.finish()?;
        self.finish().map(|()| None)
    }

    fn take(&mut self, view: View<'_>) -> Result<Option<usize>, TraceError> {
        let Some(first) = view.text.first() else { return Ok(None) };
        self.place = match (self.place, first) {
            (Place::Start, b'{') => Place::Members,
            (Place::Start, b'[') => {
                match view.text[1..].trim_ascii_start() {
                    [] | [b'{', ..] => {}
                    [b']', ..] => self.is_trace = true,
                    _ => return Err(TraceError::NotATrace("it is a list of other things")),
                }
                self.is_bare = true;
                Place::Events
            }
            (Place::Start, _) => return Err(TraceError::NotATrace("it is not JSON")),
            (Place::Members, b'}') => Place::End,
            (Place::Members, _) => return self.member(view),
            (Place::Events, b']') if self.is_bare => Place::End,
            (Place::Events, b']') => Place::Members,
            (Place::Events, _) => return self.event(view),
            (Place::InOversizedEvent, _) => {
                return Ok(frame::next_event(view, false).inspect(|_| self.place = Place::Events));
            }
            (Place::End, _) => return Err(TraceError::NotATrace("text follows its end")),
        };
        Ok(Some(1))
    }

    fn event(&mut self, view: View<'_>) -> Result<Option<usize>, TraceError> {
        let text = match &frame::event(view) {
            None => return Ok(None),
            Some(Framed::Broken(text)) => *text,
            Some(Framed::Valid(event)) => {
                self.is_trace |= event.phase().is_some();
                (self.visit)(Item::Event(event))?;
                return Ok(Some(event.json().len()));
            }
        };
        let json = repair::event(text).unwrap_or_default();
        match Event::scan(&mut Scanner::new(json.as_bytes())) {
            Some(mut event) if event.phase().is_some() => {
                self.is_trace = true;
                event.repaired = true;
                (self.visit)(Item::Event(&event))?;
            }
            _ => (self.visit)(Item::Dropped)?,
        }
        Ok(Some(text.len()))
    }

    fn member(&mut self, view: View<'_>) -> Result<Option<usize>, TraceError> {
        let (key, rest) = loose::split_key(view.text).unzip();
        let rest = rest.unwrap_or(view.text);
        let key_len = view.text.len() - rest.len();
        if key == Some(b"traceEvents") && rest.starts_with(b"[") {
            (self.place, self.is_trace) = (Place::Events, true);
            return Ok(Some(key_len + 1));
        }
        let Some(value) = frame::member_value(rest, view) else { return Ok(None) };
        match key {
            None => (self.visit)(Item::Dropped)?,
            Some(key) => {
                let json = &repair::value(value);
                let repaired =
                    json.as_bytes() != value || Scanner::new(view.text).string() != Some(key);
                (self.visit)(Item::Member(Member { key: &json::decode(key), json, repaired }))?;
            }
        }
        Ok(Some(key_len + value.len()))
    }

    /// Passes over most of an item that does not fit in the widest view.
    fn give_up(&mut self, view: View<'_>) -> Result<usize, TraceError> {
        match self.place {
            Place::Events => (self.visit)(Item::Dropped)?,
            Place::InOversizedEvent => {}
            _ => return Err(TraceError::NotATrace("a top-level member is larger than 32 MiB")),
        }
        self.place = Place::InOversizedEvent;
        // The end of the view may hold half of the next event's opening.
        Ok(view.text.len().saturating_sub(FIRST_VIEW))
    }

    fn finish(self) -> Result<(), TraceError> {
        match self.place {
            Place::Start => Err(TraceError::NotATrace("it is empty")),
            Place::End if self.is_trace => Ok(()),
            Place::End => Err(TraceError::NotATrace("it has no list of events")),
            _ => Err(TraceError::CutShort),
        }
    }
}
