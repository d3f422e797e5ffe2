//! Python values as a dump holds them. None of the job's own code is run to find out.

use dyn_prof_analysis::dump::{Described, Value};
use dyn_prof_protocol::request::SummaryMode;
use dyn_prof_protocol::text::shortened;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};

use super::DumpRecorder;
use crate::interrupt;
use crate::nested::{Group, Node};
use crate::tensor::{Measure, TensorHandle};

/// Torch's types whose text is their value. A device's is left out, to compare across devices.
const SHOWN_AS_TEXT: [&str; 3] = ["torch.dtype", "torch.layout", "torch.memory_format"];
const MAX_TEXT: usize = 200;
const IN_GRAPH: &str =
    "a CUDA graph was captured, and the values of the tensors in it were not seen";

pub struct Describer<'a> {
    pub recorder: &'a DumpRecorder,
    /// Why tensors' values must not be read.
    pub withheld: Option<&'a str>,
}

impl Describer<'_> {
    /// With a `stem`, tensors are saved in files whose names begin with it.
    pub fn node(&self, node: Node<'_>, stem: Option<String>) -> Value {
        match node {
            Node::Tensor(tensor) => TensorHandle::of(&tensor).map_or(Value::None, |handle| {
                Value::Tensor(Box::new(self.tensor(tensor.py(), &handle, stem)))
            }),
            Node::Other(value) => scalar(&value).unwrap_or_else(|| other(&value)),
            Node::Unseen(value, why) => {
                let kind = kind_of(&value);
                self.recorder.capture.warn(format!("the values in a {kind} were not seen: {why}"));
                Value::Unseen(kind, why)
            }
            Node::Group(group) => self.group(group, stem),
        }
    }

    fn group(&self, group: Group<'_>, stem: Option<String>) -> Value {
        let described = group.members.into_iter().map(|(key, member)| {
            let stem = stem.as_ref().map(|stem| format!("{stem}.{key}"));
            (key, self.node(member, stem))
        });
        if group.is_keyed {
            return Value::Map(described.map(|(key, item)| (key.to_string(), item)).collect());
        }
        let mut items: Vec<_> = described.map(|(_, item)| item).collect();
        if group.is_unordered {
            items.sort_by_cached_key(|it| serde_json::to_string(it).ok());
        }
        Value::List(items)
    }

    fn tensor(&self, py: Python<'_>, tensor: &TensorHandle<'_>, stem: Option<String>) -> Described {
        let facts = tensor.facts.clone();
        let mut described =
            Described { facts, stats: None, ticket: None, checksum: None, file: None };
        if let Some(why) = self.withheld {
            described.facts.note = Some(why.to_owned());
            return described;
        }
        let (dump, bytes, is_on_device) =
            (&self.recorder.dump, tensor.bytes(), tensor.is_on_device());
        if tensor.is_in_graph() {
            self.recorder.capture.warn(IN_GRAPH);
        }
        if tensor.has_values() && !dump.admits_statistics(bytes, is_on_device) {
            described.facts.note = Some("there was no time to measure it".to_owned());
            return described;
        }
        match self.recorder.awaited.measure(py, tensor) {
            Measure::Now(stats) => described.stats = Some(stats),
            Measure::Later(ticket) => described.ticket = Some(ticket),
            Measure::Unseen => return described,
        }
        let (sums, saves) = (dump.options().summary_mode == SummaryMode::Md5, stem.is_some());
        if (sums || saves) && py.detach(|| dump.admits_values(bytes, is_on_device, saves)) {
            described.checksum = sums.then(|| tensor.checksum()).flatten();
            described.file = stem.and_then(|stem| dump.save(&stem, tensor.to_tensor()?));
        }
        described
    }
}

fn scalar(value: &Bound<'_, PyAny>) -> Option<Value> {
    let plain = |kind: &str, value| Some(Value::Plain(kind.to_owned(), value));
    if value.is_none() {
        Some(Value::None)
    } else if let Ok(flag) = value.cast::<PyBool>() {
        plain("bool", Some(flag.is_true().into()))
    } else if value.is_instance_of::<PyInt>() {
        plain("int", value.extract::<i64>().ok().map(Into::into))
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Some(Value::Float(number.value()))
    } else {
        let text = value.cast::<PyString>().ok()?.to_string_lossy();
        plain("str", Some(shortened(&text, MAX_TEXT).into()))
    }
}

fn kind_of(value: &Bound<'_, PyAny>) -> String {
    let kind = value.get_type().fully_qualified_name();
    kind.map_or_else(|_| "object".to_owned(), |name| name.to_string_lossy().into_owned())
}

fn other(value: &Bound<'_, PyAny>) -> Value {
    let kind = kind_of(value);
    let text =
        SHOWN_AS_TEXT.contains(&kind.as_str()).then(|| interrupt::ok(value.py(), value.str()));
    Value::Plain(kind, text.flatten().map(|text| text.to_string_lossy().into_owned().into()))
}
