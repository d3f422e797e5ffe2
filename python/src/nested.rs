//! The containers that modules take and give: lists, tuples, dicts and dataclasses.

use std::fmt;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};

/// Deeper than any model's outputs, and an end to a container that holds itself.
pub const MAX_DEPTH: usize = 8;

/// An item's place in its container.
pub enum Key {
    Index(usize),
    Name(String),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// What a container held when it was looked at.
pub struct Items<'py> {
    pub list: Vec<(Key, Bound<'py, PyAny>)>,
    pub are_named: bool,
}

/// The items of `value`, if it is a container.
pub fn items<'py>(value: &Bound<'py, PyAny>) -> Option<Items<'py>> {
    let numbered = |items: &mut dyn Iterator<Item = Bound<'py, PyAny>>| {
        let list = items.enumerate().map(|(index, item)| (Key::Index(index), item)).collect();
        Some(Items { list, are_named: false })
    };
    if let Ok(tuple) = value.cast::<PyTuple>() {
        return numbered(&mut tuple.iter());
    }
    if let Ok(list) = value.cast::<PyList>() {
        return numbered(&mut list.iter());
    }
    let dict = value.cast::<PyDict>().ok().cloned().or_else(|| fields_of(value))?;
    let list = dict
        .iter()
        .enumerate()
        .map(|(index, (key, item))| (name_of(&key).map_or(Key::Index(index), Key::Name), item));
    Some(Items { list: list.collect(), are_named: true })
}

/// Not by `str()`, which would run the job's signal handlers.
fn name_of(key: &Bound<'_, PyAny>) -> Option<String> {
    if let Ok(text) = key.cast_exact::<PyString>() {
        return Some(text.to_string_lossy().into_owned());
    }
    Some(key.cast_exact::<PyInt>().ok()?.extract::<i64>().ok()?.to_string())
}

fn fields_of<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyDict>> {
    let py = value.py();
    value.get_type().getattr_opt(intern!(py, "__dataclass_fields__")).ok()??;
    value.getattr(intern!(py, "__dict__")).ok()?.cast_into().ok()
}
