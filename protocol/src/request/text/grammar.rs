//! Objects and lists.

use serde_json::{Map, Value};

use super::cursor::Cursor;
use super::{MAX_DEPTH, scalar};
use crate::request::RequestError;
use crate::request::report::quote;

// The second of each is the full-width form that Chinese and Japanese keyboards type.
const COMMAS: &[char] = &[',', '\u{FF0C}'];
const COLONS: &[char] = &[':', '\u{FF1A}'];

/// Reads a text that holds one object and nothing else.
pub(super) fn document(text: &str) -> Result<Map<String, Value>, RequestError> {
    let cursor = &mut Cursor::new(text);
    cursor.skip_blanks()?;
    match cursor.peek() {
        Some('{') => {}
        Some(_) => return Err(cursor.expected(r#"an object, as in {"key": 1},"#)),
        None => return Err(cursor.error(r#"the file is empty; write an object, as in {"key": 1}"#)),
    }
    let document = object(cursor, 1)?;
    cursor.skip_blanks()?;
    match cursor.peek() {
        Some(_) => Err(cursor.error("text follows the closing }; keep all keys in one object")),
        None => Ok(document),
    }
}

/// Reads a value that lies inside `depth` objects and lists.
fn value(cursor: &mut Cursor, depth: usize) -> Result<Value, RequestError> {
    cursor.skip_blanks()?;
    match cursor.peek() {
        Some('{' | '[' | '(') if depth == MAX_DEPTH => {
            Err(cursor.error(format!("nested more than {MAX_DEPTH} levels deep; flatten it")))
        }
        Some('{') => object(cursor, depth + 1).map(Value::Object),
        Some('[') => list(cursor, ']', depth + 1).map(Value::Array),
        Some('(') => list(cursor, ')', depth + 1).map(Value::Array),
        _ => scalar::value(cursor),
    }
}

fn object(cursor: &mut Cursor, depth: usize) -> Result<Map<String, Value>, RequestError> {
    let mut object = Map::new();
    items(cursor, '}', |cursor| {
        let start = *cursor;
        let key = scalar::key(cursor)?;
        cursor.skip_blanks()?;
        if !cursor.eat(COLONS) {
            return Err(cursor.expected("a colon"));
        }
        let value = value(cursor, depth)?;
        if object.get(&key).is_some_and(|earlier| *earlier != value) {
            return Err(start.error(format!("{} has two values; keep one", quote(&key))));
        }
        object.insert(key, value);
        Ok(())
    })?;
    Ok(object)
}

fn list(cursor: &mut Cursor, close: char, depth: usize) -> Result<Vec<Value>, RequestError> {
    let mut list = Vec::new();
    items(cursor, close, |cursor| value(cursor, depth).map(|item| list.push(item)))?;
    Ok(list)
}

/// Reads from an opening bracket to `close`, calling `item` for each thing between commas.
fn items(
    cursor: &mut Cursor,
    close: char,
    mut item: impl FnMut(&mut Cursor) -> Result<(), RequestError>,
) -> Result<(), RequestError> {
    cursor.bump();
    cursor.skip_blanks()?;
    while !cursor.eat(&[close]) {
        item(cursor)?;
        cursor.skip_blanks()?;
        if !cursor.eat(COMMAS) && cursor.peek() != Some(close) {
            return Err(cursor.expected(&format!("a comma or {close}")));
        }
        cursor.skip_blanks()?;
    }
    Ok(())
}
