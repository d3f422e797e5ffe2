//! The text layer: from a file's bytes, as people and their editors write them, to a JSON object.
//!
//! The grammar is our own because no JSON library takes `#` comments, Python's literals and
//! typographic quotes together, and rewriting the text for one would need the same scanner.

mod cursor;
mod encoding;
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
    grammar::document(&encoding::decode(bytes)?)
}
