//! Python values as a dump holds them. None of the job's own code is run to find out.

use dyn_prof::embed::{SummaryMode, shortened};
use dyn_prof_analysis::dump::{Described, Value};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};

use super::DumpRecorder;
use crate::interrupt;
use crate::nested::{self, Key};
use crate::tensor::{Measure, Seen};

/// Torch's types whose text is their value. A device's is left out, to compare across devices.
const SPELT: [&str; 3] = ["torch.dtype", "torch.layout", "torch.memory_format"];
const MAX_TEXT: usize = 200;

pub struct Describer<'a> {
    pub recorder: &'a DumpRecorder,
    pub withheld: Option<&'a str>,
}

impl Describer<'_> {
    /// With a `stem`, tensors are saved in files whose names begin with it.
    pub fn value(&self, value: &Bound<'_, PyAny>, stem: Option<String>) -> Value {
        self.within(value, stem, nested::MAX_DEPTH)
    }

    fn within(&self, value: &Bound<'_, PyAny>, stem: Option<String>, depth: usize) -> Value {
        if let Some(scalar) = scalar(value) {
            return scalar;
        }
        if let Some(tensor) = Seen::of(value) {
            return Value::Tensor(Box::new(self.tensor(value.py(), &tensor, stem)));
        }
        let Some(items) = nested::items(value).filter(|_| depth > 0) else { return other(value) };
        let described = items.list.into_iter().map(|(key, item): (Key, _)| {
            let stem = stem.as_ref().map(|stem| format!("{stem}.{key}"));
            (key, self.within(&item, stem, depth - 1))
        });
        if items.are_named {
            Value::Map(described.map(|(key, item)| (key.to_string(), item)).collect())
        } else {
            Value::List(described.map(|(_, item)| item).collect())
        }
    }

    fn tensor(&self, py: Python<'_>, tensor: &Seen<'_>, stem: Option<String>) -> Described {
        let facts = tensor.facts().clone();
        let mut described =
            Described { facts, stats: None, ticket: None, checksum: None, file: None };
        if let Some(why) = self.withheld {
            described.facts.note = Some(why.to_owned());
            return described;
        }
        let (dump, mut state) = (&self.recorder.dump, self.recorder.state(py));
        match tensor.measure(&mut state.batch) {
            Measure::Now(stats) => described.stats = Some(stats),
            Measure::Later(ticket) => {
                (described.ticket, state.is_waiting) = (Some(state.fetched.len() + ticket), true);
            }
            Measure::Unseen => return described,
        }
        drop(state);
        if dump.options().summary_mode == SummaryMode::Md5 {
            described.checksum = tensor.checksum();
        }
        if let Some(stem) = stem.filter(|_| dump.admits(described.facts.dense_bytes())) {
            described.file =
                tensor.to_tensor().and_then(|copy| py.detach(|| dump.save(&stem, copy)));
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

fn other(value: &Bound<'_, PyAny>) -> Value {
    let kind = value.get_type().fully_qualified_name();
    let kind =
        kind.map_or_else(|_| "object".to_owned(), |name| name.to_string_lossy().into_owned());
    let text = SPELT.contains(&kind.as_str()).then(|| interrupt::ok(value.py(), value.str()));
    Value::Plain(kind, text.flatten().map(|text| text.to_string_lossy().into_owned().into()))
}
