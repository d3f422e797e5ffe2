//! Rewrites one broken event or value as strict JSON that keeps its text.
//!
//! Kineto pastes names and arguments between quotes unescaped, so a quote proves nothing. A value
//! ends only where the next member plausibly begins.

use super::loose::{balanced_len, commas, skip_separators, split_key};
use crate::trace::json::{self, MAX_DEPTH, Scanner};

/// Broken values that nest deeper than this become strings.
const MAX_BROKEN_DEPTH: usize = 8;

/// The keys that the Trace Event Format gives an event.
const EVENT_KEYS: &str = "ph cat name pid tid ts dur args id id2 s bp tts tdur cname scope sf \
                          stack bind_id flow_in flow_out";

/// Repairs an event, if it at least has its braces.
pub fn event(text: &[u8]) -> Option<String> {
    let [b'{', body @ .., b'}'] = text else { return None };
    object(body, 0, |next, keys| match keys {
        [.., b"name"] => follows_name(next, keys),
        _ => split_key(next).is_some(),
    })
}

/// Repairs any value, at worst by making a string of it.
pub fn value(text: &[u8]) -> String {
    nested_value(text, 0)
}

fn nested_value(text: &[u8], depth: usize) -> String {
    let text = text.trim_ascii();
    if Scanner::new(text).value(MAX_DEPTH - depth) == Some(text) {
        return String::from_utf8_lossy(text).into_owned();
    }
    match text {
        [] => Some("null".to_owned()),
        _ if depth >= MAX_BROKEN_DEPTH => None,
        [b'{', body @ .., b'}'] => object(body, depth, |next, _| split_key(next).is_some()),
        [b'[', body @ .., b']'] => Some(array(body, depth)),
        _ => None,
    }
    .unwrap_or_else(|| string(json::unquote(text)))
}

fn string(inside: &[u8]) -> String {
    json::quote(&json::decode(inside))
}

/// `starts_member` is given the text that may follow the current value, and the keys up to its own.
fn object(body: &[u8], depth: usize, starts_member: fn(&[u8], &[&[u8]]) -> bool) -> Option<String> {
    let (mut keys, mut members) = (Vec::new(), Vec::new());
    let mut rest = skip_separators(body);
    while !rest.is_empty() {
        let (key, text) = split_key(rest)?;
        keys.push(key);
        let len = value_len(text, |next| starts_member(next, &keys));
        members.push(format!("{}: {}", string(key), nested_value(&text[..len], depth + 1)));
        rest = skip_separators(&text[len..]);
    }
    Some(format!("{{{}}}", members.join(", ")))
}

fn array(body: &[u8], depth: usize) -> String {
    let mut elements = Vec::new();
    let mut rest = skip_separators(body);
    while !rest.is_empty() {
        let len = value_len(rest, |_| true);
        elements.push(nested_value(&rest[..len], depth + 1));
        rest = skip_separators(&rest[len..]);
    }
    format!("[{}]", elements.join(", "))
}

/// The length of the first value in a list of members or elements.
fn value_len(text: &[u8], starts_next: impl Fn(&[u8]) -> bool) -> usize {
    let ends_at = |len: usize| {
        let next = skip_separators(&text[len..]);
        next.is_empty() || text[len..].trim_ascii_start().starts_with(b",") && starts_next(next)
    };
    let is_closed_at = |len: usize| match text[..len].trim_ascii_end() {
        [b'"', .., b'"'] | [b'{', .., b'}'] | [b'[', .., b']'] => true,
        [b'"' | b'{' | b'[', ..] => false,
        _ => true,
    };
    balanced_len(text)
        .filter(|&len| ends_at(len))
        .or_else(|| commas(text).find(|&len| is_closed_at(len) && ends_at(len)))
        .unwrap_or(text.len())
}

/// Whether `next` starts a member of the event itself, rather than JSON quoted within its name.
fn follows_name(next: &[u8], earlier: &[&[u8]]) -> bool {
    let Some((key, rest)) = split_key(next) else { return false };
    let comes_again = || {
        let mut later = commas(rest).filter_map(|at| split_key(skip_separators(&rest[at..])));
        later.find(|&(later, _)| later == key || later == b"args").is_some_and(|(it, _)| it == key)
    };
    EVENT_KEYS.split(' ').any(|known| known.as_bytes() == key)
        && !earlier.contains(&key)
        && (key == b"args" || !comes_again())
}
