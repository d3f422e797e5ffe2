//! An entry of a dump, between the beginning of its call and the end.

use dyn_prof::embed::{Choice, Entry};
use dyn_prof_analysis::dump::Value;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use super::DumpRecorder;
use super::describe::Describer;
use crate::interrupt;
use crate::nested::Node;

#[pyclass]
pub struct DumpEntry {
    pub(super) recorder: Py<DumpRecorder>,
    pub(super) name: String,
    pub(super) parent: Option<String>,
    pub(super) is_backward: bool,
    pub(super) stack: Option<usize>,
    pub(super) choice: Choice,
    /// Why its tensors' values must not be read.
    pub(super) withheld: Option<String>,
    pub(super) parts: Vec<(String, Value)>,
}

impl DumpEntry {
    /// Describes `value`, whose tensors' files are named after `part`.
    fn describe(&self, part: &str, value: &Bound<'_, PyAny>) -> Value {
        let stem = self.choice.values.then(|| format!("{}.{part}", self.name));
        let _hold = self.recorder.get().dump.throttle.hold();
        let is_activation = !self.is_backward
            && self.name.starts_with("Module.")
            && matches!(part, "input" | "kwargs" | "output");
        let node = if is_activation { Node::with_attributes(value) } else { Node::of(value) };
        Describer { recorder: self.recorder.get(), withheld: self.withheld.as_deref() }
            .node(node, stem)
    }

    fn add(&mut self, key: &str, part: &str, value: &Bound<'_, PyAny>) {
        let value = self.describe(part, value);
        self.parts.push((key.to_owned(), value));
    }
}

#[pymethods]
impl DumpEntry {
    fn withhold_values(&mut self, why: String) {
        self.withheld = Some(why);
    }

    fn add_inputs(&mut self, args: &Bound<'_, PyAny>, kwargs: &Bound<'_, PyAny>) -> PyResult<()> {
        if self.choice.inputs {
            self.add(if self.is_backward { "input" } else { "input_args" }, "input", args);
            if !self.is_backward || kwargs.is_truthy()? {
                self.add("input_kwargs", "kwargs", kwargs);
            }
        }
        Ok(())
    }

    fn add_output(&mut self, output: &Bound<'_, PyAny>) -> PyResult<()> {
        if self.choice.outputs {
            if output.is_instance_of::<PyTuple>() || output.is_instance_of::<PyList>() {
                self.add("output", "output", output);
            } else {
                self.add("output", "output", PyTuple::new(output.py(), [output])?.as_any());
            }
        }
        Ok(())
    }

    fn add_state(&mut self, parameters: &Bound<'_, PyDict>, buffers: &Bound<'_, PyDict>) {
        for (part, tensors) in [("parameters", parameters), ("buffers", buffers)] {
            if self.choice.inputs && !tensors.is_empty() {
                self.add(part, part, tensors);
            }
        }
    }

    fn add_gradient(&mut self, name: String, grad: &Bound<'_, PyAny>) {
        if self.choice.outputs {
            let value = self.describe(&name, grad);
            self.parts.push((name, Value::List(vec![value])));
        }
    }

    /// Records it, and returns the number of its stack.
    fn close(&mut self, py: Python<'_>) -> PyResult<Option<usize>> {
        let recorder = self.recorder.get();
        let _hold = recorder.dump.throttle.hold();
        recorder.dump.close(self.choice);
        // A module's backward entry has its forward's stack, even if that one was not recorded.
        let is_needed = !self.parts.is_empty() || self.name.starts_with("Module.");
        if self.stack.is_none() && is_needed {
            self.stack = Some(recorder.present_stack(py)?);
        }
        if !self.parts.is_empty() {
            let (name, value) = (std::mem::take(&mut self.name), std::mem::take(&mut self.parts));
            let (parent, stack) = (self.parent.take(), self.stack);
            recorder.add(py, Entry { name, parent, stack, value: Value::Map(value) });
        }
        interrupt::after(self.stack)
    }

    fn discard(&mut self) {
        self.recorder.get().dump.close(self.choice);
    }
}
