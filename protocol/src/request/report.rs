//! What the reader tells the user. Messages go to a job's log, so each is one short line.

use serde_json::Value;

const MAX_QUOTED_CHARS: usize = 40;
const MAX_WARNINGS: usize = 16;

/// Why a file was refused, and what to do about it. The caller adds the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The file is larger than [`MAX_FILE_BYTES`](super::MAX_FILE_BYTES).
    #[error("the file is larger than 1 MiB; check that it is the right file, or shorten it")]
    TooLarge,
    /// The file cannot be read as JSON.
    #[error("line {line}, column {column}: {message}")]
    Syntax {
        /// Counted from 1.
        line: usize,
        /// In characters, counted from 1.
        column: usize,
        /// The fault and its remedy.
        message: String,
    },
    /// A key has a value that it cannot have.
    #[error("{key}: {message}")]
    Key {
        /// Its path, such as `limits.max_seconds`.
        key: String,
        /// The fault and its remedy.
        message: String,
    },
}

impl RequestError {
    /// A fault just after the text `before`, whose lines end in LF.
    pub(crate) fn after(before: &str, message: impl Into<String>) -> Self {
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        Self::Syntax {
            line: before.matches('\n').count() + 1,
            column: last_line.chars().count() + 1,
            message: message.into(),
        }
    }
}

/// Warnings, of which only the first few are kept.
#[derive(Debug, Default)]
pub(crate) struct Warnings {
    kept: Vec<String>,
    dropped: usize,
}

impl Warnings {
    /// Adds a warning, which is worded only if it is kept.
    pub(crate) fn add(&mut self, word: impl FnOnce() -> String) {
        if self.kept.len() < MAX_WARNINGS {
            self.kept.push(word());
        } else {
            self.dropped += 1;
        }
    }

    pub(crate) fn into_lines(mut self) -> Vec<String> {
        if self.dropped > 0 {
            self.kept.push(format!("and {} more like these", self.dropped));
        }
        self.kept
    }
}

/// A user's text, made safe for a message: quoted, escaped and short.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// A user's value, made safe for a message.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}
