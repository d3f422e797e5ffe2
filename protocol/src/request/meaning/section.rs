//! An object whose keys are taken one by one. Those left over are unknown.

use dyn_prof_analysis::spelling::is_near;
use serde_json::{Map, Value};

use super::{fold, values};
use crate::request::RequestError;
use crate::request::report::{Warnings, quote};

/// No known key is this long, and comparing costs time in proportion to length.
const MAX_COMPARED_CHARS: usize = 64;

struct Entry {
    folded: String,
    spelling: String,
    value: Value,
}

/// An object that is being read.
pub(crate) struct Section {
    /// Empty at the top of a file; else the section's path and a dot.
    prefix: String,
    entries: Vec<Entry>,
    /// The path of each key that was asked for, here or in a section below.
    known: Vec<String>,
    /// The prefix and spelling of each key that the sections below left over.
    unknown: Vec<(String, String)>,
}

impl Section {
    /// The top of a file.
    pub(crate) fn new(object: Map<String, Value>) -> Self {
        let entry =
            |(spelling, value): (String, _)| Entry { folded: fold(&spelling), spelling, value };
        let entries = object.into_iter().map(entry).collect();
        Self { prefix: String::new(), entries, known: Vec::new(), unknown: Vec::new() }
    }

    /// An object that is found at `path`, such as an item of a list.
    pub(crate) fn at(path: String, object: Map<String, Value>) -> Self {
        Self { prefix: path + ".", ..Self::new(object) }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        let folded = fold(key);
        self.entries.iter().any(|entry| entry.folded == folded)
    }

    /// Takes `key`, if it is there, through `read`.
    pub(crate) fn take<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(Value) -> values::Checked<T>,
    ) -> Result<Option<T>, RequestError> {
        self.known.push(format!("{}{key}", self.prefix));
        let folded = fold(key);
        let found: Vec<_> = self.entries.extract_if(.., |entry| entry.folded == folded).collect();
        let mut found = found.into_iter();
        let Some(first) = found.next() else { return Ok(None) };
        if let Some(other) = found.find(|other| other.value != first.value) {
            let (first, other) = (quote(&first.spelling), quote(&other.spelling));
            return Err(
                self.error(key, format!("has two values, as {first} and {other}; keep one"))
            );
        }
        read(first.value).map(Some).map_err(|message| self.error(key, message))
    }

    /// Stores `key` in `field`, which keeps its default if the key is absent.
    pub(crate) fn fill<T>(
        &mut self,
        key: &str,
        field: &mut T,
        read: impl FnOnce(Value) -> values::Checked<T>,
    ) -> Result<(), RequestError> {
        if let Some(value) = self.take(key, read)? {
            *field = value;
        }
        Ok(())
    }

    /// The same for the object under `key`.
    pub(crate) fn fill_section<T>(
        &mut self,
        key: &str,
        field: &mut T,
        read: impl FnOnce(&mut Self) -> Result<T, RequestError>,
    ) -> Result<(), RequestError> {
        self.nested(key, read).map(|value| *field = value)
    }

    /// Reads the object under `key`. One that is absent reads as empty.
    pub(crate) fn nested<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Self) -> Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        let object = self.take(key, values::object)?.unwrap_or_default();
        let mut inner = Self::at(format!("{}{key}", self.prefix), object);
        let result = read(&mut inner)?;
        self.unknown.extend(inner.take_unknown());
        self.known.append(&mut inner.known);
        Ok(result)
    }

    pub(crate) fn error(&self, key: &str, message: impl Into<String>) -> RequestError {
        RequestError::Key { key: format!("{}{key}", self.prefix), message: message.into() }
    }

    /// Warns of each key that nobody took, here or below.
    pub(crate) fn finish(mut self, warnings: &mut Warnings) {
        for (prefix, spelling) in self.take_unknown() {
            warnings.add(|| {
                let key = quote(&spelling);
                let hint =
                    self.nearest(&spelling).map(|it| format!("; the nearest known one is {it}"));
                format!("{prefix}{key}: unknown key, ignored{}", hint.unwrap_or_default())
            });
        }
    }

    fn take_unknown(&mut self) -> Vec<(String, String)> {
        let here = self.entries.drain(..).map(|entry| (self.prefix.clone(), entry.spelling));
        here.chain(self.unknown.drain(..)).collect()
    }

    /// Looks in all sections, since a right key in the wrong one is as common as a typing slip.
    fn nearest(&self, spelling: &str) -> Option<&str> {
        let last_name = |path: &str| fold(path.rsplit('.').next().unwrap_or(path));
        let typed: String = last_name(spelling).chars().take(MAX_COMPARED_CHARS).collect();
        let near = self.known.iter().filter(|path| is_near(&typed, &last_name(path)));
        let scored = near.map(|path| (strsim::jaro(&typed, &last_name(path)), path));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, path)| path.as_str())
    }
}
