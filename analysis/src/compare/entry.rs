//! One call of a module or an operator, as a flat list of the values that it took and gave.

use std::collections::HashMap;

use serde_json::{Map, Value as Json};

use super::described::{Described, number};

/// When in a step an entry is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Forward,
    Backward,
    /// The gradients of a module's parameters, for which no inputs are recorded.
    Gradients,
}

/// What a value is to its entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Input,
    Parameter,
    Output,
}

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub phase: Phase,
    /// Inputs, then parameters, then outputs.
    pub items: Vec<Item>,
    /// The roles that it has a section for, even an empty one.
    pub roles: Vec<Role>,
}

#[derive(Debug)]
pub struct Item {
    /// Its place in the entry, such as `input.0` or `parameters.weight`.
    pub path: String,
    pub role: Role,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Tensor(Box<Described>),
    Float(f64),
    /// Whatever else can be told equal or not.
    Plain(Json),
    /// What has no value in the dump, or one that says only where the job ran.
    Opaque,
}

impl Entry {
    pub fn new(name: String, sections: Map<String, Json>) -> Self {
        let phase = name.rsplit('.').take(2).find_map(|word| match word {
            "backward" => Some(Phase::Backward),
            "parameters_grad" => Some(Phase::Gradients),
            _ => None,
        });
        let phase = phase.unwrap_or(Phase::Forward);
        let mut entry = Self { name, phase, items: Vec::new(), roles: Vec::new() };
        for (key, json) in sections {
            let (role, path) = match key.as_str() {
                _ if phase == Phase::Gradients => (Role::Output, key.as_str()),
                "input" | "input_args" => (Role::Input, "input"),
                "input_kwargs" => (Role::Input, "kwargs"),
                "parameters" => (Role::Parameter, "parameters"),
                "buffers" => (Role::Parameter, "buffers"),
                "output" => (Role::Output, "output"),
                _ => continue,
            };
            entry.roles.push(role);
            entry.flatten(role, path.to_owned(), json);
        }
        entry.items.sort_by_key(|item| item.role);
        entry
    }

    pub fn is_module(&self) -> bool {
        self.name.starts_with("Module.")
    }

    /// Whether it has no path between `Module` and its class, as the whole model has none.
    pub fn is_root(&self) -> bool {
        self.is_module() && self.name.split('.').count() == 4
    }

    /// Whether it is what a backward pass started from.
    pub fn is_loss(&self) -> bool {
        self.name.starts_with("Loss.")
    }

    /// Whether `item` may be within a value of its own that was not searched, or the other way round.
    pub fn may_hide(&self, item: &Item) -> bool {
        let holds = |outer: &Item, inner: &Item| {
            (matches!(outer.value, Value::Opaque) || outer.is_unseen())
                && inner.path.strip_prefix(&outer.path).is_some_and(|it| it.starts_with('.'))
        };
        self.items.iter().any(|own| holds(own, item) || holds(item, own))
    }

    /// Whether its outputs can come from other ranks.
    pub fn communicates(&self) -> bool {
        const WORDS: [&str; 9] = [
            "distributed.",
            "c10d",
            "allreduce",
            "allgather",
            "alltoall",
            "reducescatter",
            ".broadcast.",
            ".recv",
            ".waittensor.",
        ];
        let name = self.name.to_lowercase().replace('_', "");
        !self.is_module() && WORDS.iter().any(|word| name.contains(word))
    }

    /// An optimizer's operator can have thousands.
    pub fn items_by_path(&self) -> HashMap<&String, &Item> {
        self.items.iter().map(|item| (&item.path, item)).collect()
    }

    pub fn tensors(&self) -> impl Iterator<Item = (&Item, &Described)> {
        self.items.iter().filter_map(|item| Some((item, item.tensor()?)))
    }

    fn flatten(&mut self, role: Role, path: String, json: Json) {
        let value = match json {
            Json::Null => return,
            Json::Array(members) => {
                for (index, member) in members.into_iter().enumerate() {
                    self.flatten(role, format!("{path}.{index}"), member);
                }
                return;
            }
            Json::Object(keys) if is_leaf(&keys) => leaf(keys),
            // msprobe writes a positional dtype as `{}`.
            Json::Object(keys) if keys.is_empty() && path.contains('.') => Value::Opaque,
            Json::Object(members) => {
                for (key, member) in members {
                    self.flatten(role, format!("{path}.{key}"), member);
                }
                return;
            }
            plain => Value::Plain(plain),
        };
        self.items.push(Item { path, role, value });
    }
}

impl Item {
    pub fn is_buffer(&self) -> bool {
        self.role == Role::Parameter && self.path.starts_with("buffers.")
    }

    /// Whether it has values that the dump does not show.
    pub fn is_unseen(&self) -> bool {
        self.tensor()
            .is_some_and(|it| it.len() > 0.0 && it.figures.max.is_none() && it.counts.is_none())
    }

    pub fn tensor(&self) -> Option<&Described> {
        match &self.value {
            Value::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }
}

/// In a dict of the job's, these keys would hold descriptions, never bare strings.
fn is_leaf(keys: &Map<String, Json>) -> bool {
    ["type", "dtype"].iter().any(|key| keys.get(*key).is_some_and(Json::is_string))
}

fn leaf(mut keys: Map<String, Json>) -> Value {
    if keys.contains_key("shape") {
        return Value::Tensor(Box::new(Described::new(keys)));
    }
    match (keys.swap_remove("value"), keys.get("type").and_then(Json::as_str)) {
        (None, _) | (_, Some("torch.device")) => Value::Opaque,
        (Some(value), Some("float")) => number(&value).map_or(Value::Plain(value), Value::Float),
        (Some(value), _) => Value::Plain(value),
    }
}
