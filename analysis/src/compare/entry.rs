//! One call of a module or an operator, as a flat list of the values that it took and gave.

use std::collections::HashMap;

use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::described::Described;
use super::json::{Members, number, parse};
use super::name::{Name, Phase};

/// Values that are nested deeper are not looked at.
const MAX_DEPTH: usize = 64;

/// What a value is to its entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Input,
    Parameter,
    Output,
}

#[derive(Debug)]
pub struct Entry<'a> {
    pub name: &'a Name<'a>,
    pub phase: Phase,
    /// Inputs, then parameters, then outputs.
    pub items: Vec<Item<'a>>,
}

#[derive(Debug)]
pub struct Item<'a> {
    /// Its place in the entry, such as `input.0` or `parameters.weight`.
    pub path: String,
    pub role: Role,
    pub value: Value<'a>,
}

#[derive(Debug)]
pub enum Value<'a> {
    Tensor(Box<Described<'a>>),
    Float(f64),
    /// Whatever else can be told equal or not.
    Plain(Box<Json>),
    /// What has no value in the dump, or one that says only where and in what type the job ran.
    Opaque,
}

impl Role {
    /// That of the values under `key` in an entry, and how their paths begin.
    pub fn of_section(key: &str, phase: Phase) -> Option<(Self, &str)> {
        Some(match key {
            _ if phase == Phase::Gradients => (Self::Output, key),
            "input" | "input_args" => (Self::Input, "input"),
            "input_kwargs" => (Self::Input, "kwargs"),
            "parameters" | "buffers" => (Self::Parameter, key),
            "output" => (Self::Output, "output"),
            _ => return None,
        })
    }
}

impl<'a> Entry<'a> {
    pub fn new(name: &'a Name<'a>, sections: Members<'a>) -> Self {
        let mut entry = Self { name, phase: name.phase(), items: Vec::new() };
        for (key, raw) in sections.0 {
            if let Some((role, path)) = Role::of_section(&key, entry.phase) {
                entry.flatten(role, path.to_owned(), raw, 0);
            }
        }
        entry.items.sort_by_key(|item| item.role);
        entry
    }

    /// An optimizer's operator can have thousands.
    pub fn places(&self) -> HashMap<&str, usize> {
        self.items.iter().enumerate().map(|(at, item)| (item.path.as_str(), at)).collect()
    }

    pub fn tensors(&self) -> impl Iterator<Item = (&Item<'a>, &Described<'a>)> + Clone {
        self.items.iter().filter_map(|item| Some((item, item.tensor()?)))
    }

    pub fn tensors_of(&self, role: Role) -> impl Iterator<Item = &Described<'a>> + Clone {
        self.tensors().filter(move |(item, _)| item.role == role).map(|(_, tensor)| tensor)
    }

    /// Whether `item` may be within a value of its own that was not searched, or the other way round.
    pub fn may_hide(&self, item: &Item<'_>) -> bool {
        let holds = |outer: &Item<'_>, inner: &Item<'_>| {
            (matches!(outer.value, Value::Opaque) || outer.is_unseen())
                && inner.path.strip_prefix(&outer.path).is_some_and(|it| it.starts_with('.'))
        };
        self.items.iter().any(|own| holds(own, item) || holds(item, own))
    }

    fn flatten(&mut self, role: Role, path: String, raw: &'a RawValue, depth: usize) {
        let value = match raw.get().as_bytes().first() {
            Some(b'n') => return,
            _ if depth > MAX_DEPTH => Value::Opaque,
            Some(b'[') => {
                let members: Vec<_> = parse(raw).unwrap_or_default();
                for (index, member) in members.into_iter().enumerate() {
                    self.flatten(role, format!("{path}.{index}"), member, depth + 1);
                }
                return;
            }
            Some(b'{') => match parse(raw).unwrap_or_default() {
                keys if is_leaf(&keys) => leaf(&keys),
                // msprobe writes a positional dtype as `{}`.
                Members(keys) if keys.is_empty() && depth > 0 => Value::Opaque,
                Members(members) => {
                    for (key, member) in members {
                        self.flatten(role, format!("{path}.{key}"), member, depth + 1);
                    }
                    return;
                }
            },
            _ => plain(raw),
        };
        self.items.push(Item { path, role, value });
    }
}

impl<'a> Item<'a> {
    pub fn tensor(&self) -> Option<&Described<'a>> {
        match &self.value {
            Value::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub fn tensor_mut(&mut self) -> Option<&mut Described<'a>> {
        match &mut self.value {
            Value::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// Whether it has values that the dump does not show.
    pub fn is_unseen(&self) -> bool {
        self.tensor()
            .is_some_and(|it| it.len() > 0.0 && it.figures.max.is_none() && it.counts.is_none())
    }

    pub fn is_buffer(&self) -> bool {
        self.role == Role::Parameter && self.path.starts_with("buffers.")
    }
}

/// In a dict of the job's, these keys would hold descriptions, never bare strings.
fn is_leaf(keys: &Members<'_>) -> bool {
    ["type", "dtype"].iter().any(|key| keys.raw(key).is_some_and(|it| it.get().starts_with('"')))
}

fn leaf<'a>(keys: &Members<'a>) -> Value<'a> {
    if keys.raw("shape").is_some() {
        return Value::Tensor(Box::new(Described::new(keys)));
    }
    match (keys.raw("value"), keys.text("type").as_deref()) {
        (None, _) | (_, Some("torch.device" | "torch.dtype")) => Value::Opaque,
        (Some(value), Some("float")) => number(value).map_or_else(|| plain(value), Value::Float),
        (Some(value), _) => plain(value),
    }
}

fn plain(raw: &RawValue) -> Value<'static> {
    parse(raw).map_or(Value::Opaque, Value::Plain)
}
