//! The text layer: from a file's bytes, as people and their editors write them, to a JSON object.
//!
//! The grammar is our own because no JSON library takes `#` comments, Python's literals and
//! typographic quotes together, and rewriting the text for one would need the same scanner.

mod cursor;
mod grammar;
mod scalar;

use serde_json::{Map, Value};

use super::RequestError;
pub(crate) use cursor::is_blank;
pub(crate) use scalar::number;

/// The size of the largest file that is read.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// Levels of objects and lists, the outermost included. It bounds every recursion over a value.
pub(crate) const MAX_DEPTH: usize = 64;

/// Reads a file that holds one object.
pub(crate) fn read(bytes: &[u8]) -> Result<Map<String, Value>, RequestError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(RequestError::TooLarge);
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Any other Unicode encoding reads as text with zeros in it.
    match text.split_once(|it| it == '\0' || is_malformed && it == char::REPLACEMENT_CHARACTER) {
        Some((before, _)) => {
            let remedy = format!("this is not {} text; save the file as UTF-8", encoding.name());
            Err(RequestError::after(before, remedy))
        }
        None => grammar::document(&text),
    }
}
