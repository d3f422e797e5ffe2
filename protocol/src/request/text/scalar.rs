//! Keys, strings, numbers and literals.

use serde_json::{Number, Value};

use super::cursor::Cursor;
use crate::request::RequestError;
use crate::request::report::quote;

/// Reads a key, with or without quotes.
pub(super) fn key(cursor: &mut Cursor) -> Result<String, RequestError> {
    if let Some(closers) = closing_quotes(cursor) {
        return string(cursor, closers);
    }
    match cursor.take_word() {
        "" => Err(cursor.expected("a key or }")),
        word => Ok(word.to_owned()),
    }
}

/// Reads a value that is neither an object nor a list.
pub(super) fn value(cursor: &mut Cursor) -> Result<Value, RequestError> {
    if let Some(closers) = closing_quotes(cursor) {
        return string(cursor, closers).map(Value::String);
    }
    let start = *cursor;
    let word = cursor.take_word();
    match word.to_ascii_lowercase().as_str() {
        "" => Err(cursor.expected("a value")),
        "true" => Ok(true.into()),
        "false" => Ok(false.into()),
        "null" | "none" => Ok(Value::Null),
        // Python writes these into metadata, and JSON has no number for them.
        "nan" | "inf" | "-inf" | "infinity" | "-infinity" => Ok(word.into()),
        _ => number(word).map(Value::Number).ok_or_else(|| {
            let word = quote(word);
            start.error(format!("{word} is not a number, true, false or null; put text in quotes"))
        }),
    }
}

/// The finite number that `text` spells, in JSON's way or Python's.
pub(crate) fn number(text: &str) -> Option<Number> {
    // Word processors turn a hyphen into a minus sign or an en dash.
    let text = text.replace(['\u{2212}', '\u{2013}'], "-");
    let between_digits = |(at, _)| {
        let is_digit = |c: char| c.is_ascii_digit();
        text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit)
    };
    if !text.match_indices('_').all(between_digits) {
        return None;
    }
    let text = text.replace('_', "");
    let whole = text.parse().ok().and_then(Number::from_i128);
    whole.or_else(|| Number::from_f64(text.parse().ok()?))
}

/// The characters that may end the string that starts here, if one does.
fn closing_quotes(cursor: &Cursor) -> Option<&'static [char]> {
    // A plain quote is closed only by itself, so that valid JSON may hold typographic ones.
    match cursor.peek()? {
        '"' => Some(&['"']),
        '\'' => Some(&['\'']),
        '“' | '”' | '„' => Some(&['“', '”', '"']),
        '‘' | '’' | '‚' => Some(&['‘', '’', '\'']),
        _ => None,
    }
}

fn string(cursor: &mut Cursor, closers: &[char]) -> Result<String, RequestError> {
    let start = *cursor;
    cursor.bump();
    let mut text = String::new();
    loop {
        let here = *cursor;
        match cursor.bump() {
            Some(c) if closers.contains(&c) => return Ok(text),
            Some('\\') => text.push(escape(cursor).ok_or_else(|| {
                here.error(r"this backslash starts no valid escape; write \\ for a backslash")
            })?),
            Some('\n') | None => {
                return Err(start.error("this string does not end on its line; close its quote"));
            }
            Some(c) => text.push(c),
        }
    }
}

/// Reads what follows a backslash: JSON's escapes, and those of Python's `repr`.
fn escape(cursor: &mut Cursor) -> Option<char> {
    match cursor.bump()? {
        c @ ('"' | '\'' | '\\' | '/') => Some(c),
        'b' => Some('\u{8}'),
        'f' => Some('\u{C}'),
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'x' => char::from_u32(hex(cursor, 2)?),
        'U' => char::from_u32(hex(cursor, 8)?),
        'u' => {
            let first = hex(cursor, 4)?;
            char::from_u32(first).or_else(|| surrogate_pair(first, cursor))
        }
        _ => None,
    }
}

fn surrogate_pair(first: u32, cursor: &mut Cursor) -> Option<char> {
    if !(cursor.eat(&['\\']) && cursor.eat(&['u'])) {
        return None;
    }
    let units = [first.try_into().ok()?, hex(cursor, 4)?.try_into().ok()?];
    char::decode_utf16(units).next()?.ok()
}

fn hex(cursor: &mut Cursor, digits: usize) -> Option<u32> {
    (0..digits).try_fold(0, |code, _| Some(code << 4 | cursor.bump()?.to_digit(16)?))
}
