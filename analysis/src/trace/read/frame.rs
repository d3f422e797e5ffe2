//! Decides where an event or a top-level member ends, even when it is not JSON.
//!
//! Each function returns `None` when the text in view is too short to tell.

use memchr::{memchr2_iter, memmem};

use super::loose::{MAX_KEY, balanced_len, commas, skip_separators, split_key};
use crate::trace::Event;
use crate::trace::json::{MAX_DEPTH, Scanner};

// Every version of Kineto gives an event's braces lines of their own, and strips line breaks from
// nearly all names. So its layout can be trusted where its quoting cannot.
const KINETO_INDENT: &[u8] = b"\n  ";
const KINETO_OPENING: &[u8] = b"{\n    \"";
const KINETO_CLOSING: &[u8] = b"\n  }";

/// The unread text, from the start of an item.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The separators before the item.
    pub gap: &'a [u8],
    pub text: &'a [u8],
    /// Whether the file ends where `text` does.
    pub at_end: bool,
    /// Whether no more text will come into view for this item.
    pub is_widest: bool,
}

pub enum Framed<'a> {
    Valid(Event<'a>),
    Broken(&'a [u8]),
}

/// The first element of the list of events.
pub fn event(view: View<'_>) -> Option<Framed<'_>> {
    let is_kineto = view.gap.ends_with(KINETO_INDENT) && view.text.starts_with(KINETO_OPENING);
    let mut scanner = Scanner::new(view.text);
    let valid = Event::scan(&mut scanner);
    // A name can hold `"}`, and then a part of the event passes for the whole.
    let is_whole = match is_kineto {
        true => {
            scanner.scanned().ends_with(KINETO_CLOSING)
                || matches!(scanner.rest(), [b'\n', ..] | [b',', b'\n', ..])
        }
        false => matches!(scanner.rest().trim_ascii_start(), [b',' | b']' | b'{', ..]),
    };
    if is_whole && valid.is_some() {
        return valid.map(Framed::Valid);
    }
    if scanner.rest().is_empty() {
        return valid.filter(|_| view.at_end).map(Framed::Valid);
    }
    match (broken_event(view, is_kineto), valid) {
        (None, valid) => valid.filter(|_| view.is_widest).map(Framed::Valid),
        (Some(text), Some(valid)) if text.len() <= valid.json().len() || !text.ends_with(b"}") => {
            Some(Framed::Valid(valid))
        }
        (Some(text), _) => Some(Framed::Broken(text)),
    }
}

fn broken_event(view: View<'_>, is_kineto: bool) -> Option<&[u8]> {
    let text = view.text;
    let balanced = || {
        let len = balanced_len(text).filter(|&len| len > 0)?;
        let is_last = matches!(text[len..].trim_ascii_start(), [b']', ..]);
        let is_followed = is_last || skip_separators(&text[len..]).starts_with(b"{");
        let holds_another = (1..len).any(|at| text[at] == b'{' && opens_event(text, at, false));
        (is_followed && !holds_another).then_some(len)
    };
    let len = (!is_kineto).then(balanced).flatten().or_else(|| next_event(view, is_kineto))?;
    let last = text[..len].iter().rposition(|&byte| byte != b',' && !byte.is_ascii_whitespace());
    Some(&text[..=last.unwrap_or(0)])
}

/// Where the next event starts, or the list of events ends.
pub fn next_event(view: View<'_>, is_kineto: bool) -> Option<usize> {
    let text = view.text;
    memchr2_iter(b'{', b']', text).filter(|&at| at > 0).find(|&at| match text[at] {
        b'{' => opens_event(text, at, is_kineto),
        _ => closes_events(view, at, is_kineto),
    })
}

fn opens_event(text: &[u8], at: usize, is_kineto: bool) -> bool {
    fn first_key(object: &[u8]) -> Option<&[u8]> {
        Some(split_key(object.strip_prefix(b"{")?.trim_ascii_start())?.0)
    }
    let (before, object) = text.split_at(at);
    if before.ends_with(KINETO_INDENT) && object.starts_with(KINETO_OPENING) {
        return true;
    }
    !is_kineto
        && before.trim_ascii_end().ends_with(b",")
        && first_key(object)
            .is_some_and(|key| matches!(key, b"ph" | b"name") || Some(key) == first_key(text))
}

fn closes_events(view: View<'_>, at: usize, is_kineto: bool) -> bool {
    let (before, after) = (&view.text[..at], &view.text[at + 1..]);
    let follows_event = match is_kineto {
        true => before.ends_with(KINETO_INDENT) || before.ends_with(b"}\n"),
        false => before.trim_ascii_end().ends_with(b"}"),
    };
    follows_event && (ends_member(after, view) || view.at_end && after.trim_ascii().is_empty())
}

/// The top-level value that starts `text`, which is the end of `view`'s text.
pub fn member_value<'a>(text: &'a [u8], view: View<'_>) -> Option<&'a [u8]> {
    let mut scanner = Scanner::new(text);
    let valid = scanner.value(MAX_DEPTH);
    if valid.is_some() && ends_member(scanner.rest(), view) {
        return valid;
    }
    // An unclosed brace in a user's metadata makes the rest of the file look like its value.
    let holds_events = |value: &[u8]| memmem::find(value, b"\"traceEvents\"").is_some();
    let rest = skip_separators(scanner.rest());
    let ran_out = rest.is_empty() || !view.is_widest && rest.len() < MAX_KEY;
    if ran_out && !(view.is_widest && holds_events(scanner.scanned())) {
        return valid.filter(|_| view.at_end);
    }

    let has_own_line = view.gap.contains(&b'\n');
    let is_boundary = |&at: &usize| {
        let next = skip_separators(&text[at..]);
        let starts_line = text[at..text.len() - next.len()].contains(&b'\n');
        split_key(next)
            .is_some_and(|(key, _)| starts_line || !has_own_line || key == b"traceEvents")
    };
    let len = balanced_len(text)
        .filter(|&len| ends_member(&text[len..], view) && !holds_events(&text[..len]))
        .or_else(|| commas(text).find(is_boundary))
        .or_else(|| {
            Some(text.trim_ascii_end().strip_suffix(b"}").filter(|_| view.at_end)?.len())
        })?;
    Some(&text[..len])
}

/// Whether `after` may follow a top-level value: the next member, or the trace's last brace.
fn ends_member(after: &[u8], view: View<'_>) -> bool {
    match skip_separators(after) {
        [b'}', rest @ ..] => view.at_end && rest.trim_ascii_start().is_empty(),
        next => after.trim_ascii_start().starts_with(b",") && split_key(next).is_some(),
    }
}
