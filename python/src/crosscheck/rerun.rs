//! A recorded call, handed to the `Reference` of `crosscheck/reference.py`.

use std::sync::Arc;

use dyn_prof::embed::Comparison;
use dyn_prof_analysis::crosscheck::{self, Argument, Call, Report, Rerun};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_protocol::text::shortened;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyComplex, PyDict, PyList};

use super::arguments::result_of;
use crate::interrupt::attached;

const MAX_REASON: usize = 160;

/// Reruns `call` with `reference`, and compares. It holds the GIL only for the reruns.
pub fn check(reference: &Py<PyAny>, call: &Call) -> Report {
    crosscheck::check(call, &mut InTorch { reference, call, plain: None })
}

/// Reruns `call` now, and returns the rest of [`check`].
pub fn begin_check(reference: Arc<Py<PyAny>>, call: Arc<Call>) -> Comparison {
    let plain = Some(InTorch { reference: &reference, call: &call, plain: None }.outputs(None));
    Box::new(move || {
        crosscheck::check(&call, &mut InTorch { reference: &reference, call: &call, plain })
    })
}

/// `call` with the outputs that it gives now, in the job's own types and on its kind of device.
pub fn repeat(reference: &Py<PyAny>, call: &Call) -> Result<Call, String> {
    let mut again =
        Call { signature: call.signature.clone(), tensors: call.inputs().cloned().collect() };
    let outputs = run(reference, call, "repeat", call.signature.device.clone())?;
    let place = |output: Option<Tensor>| {
        again.tensors.push(output?);
        Some(again.tensors.len() - 1)
    };
    again.signature.outputs = outputs.into_iter().map(place).collect();
    Ok(again)
}

struct InTorch<'a> {
    reference: &'a Py<PyAny>,
    call: &'a Call,
    /// The rerun without a nudge, if that has been made already.
    plain: Option<Result<Vec<Option<Tensor>>, String>>,
}

impl Rerun for InTorch<'_> {
    fn outputs(&mut self, nudge: Option<(u32, f64)>) -> Result<Vec<Option<Tensor>>, String> {
        if let Some(plain) = self.plain.take_if(|_| nudge.is_none()) {
            return plain;
        }
        let rounds = self.call.outputs().flatten().any(|output| output.dtype.is_float());
        run(self.reference, self.call, "rerun", (rounds, nudge))
    }
}

/// Calls `method`, which returns the outputs or the text of why there are none.
fn run(
    reference: &Py<PyAny>,
    call: &Call,
    method: &str,
    how: impl for<'py> IntoPyObject<'py>,
) -> Result<Vec<Option<Tensor>>, String> {
    let outputs = attached(|py| {
        let (reference, signature) = (reference.bind(py), &call.signature);
        let args = signature
            .args
            .iter()
            .map(|it| realize(reference, call, it))
            .collect::<PyResult<Vec<_>>>()?;
        let kwargs = PyDict::new(py);
        for (key, argument) in &signature.kwargs {
            kwargs.set_item(key, realize(reference, call, argument)?)?;
        }
        let outputs = reference.call_method1(method, (&signature.op, args, kwargs, how))?;
        let Ok(outputs) = outputs.cast::<PyList>() else { return Ok(Err(outputs.to_string())) };
        let copy =
            |it: Bound<'_, PyAny>| (!it.is_none()).then(|| result_of(&it, usize::MAX)).transpose();
        Ok(outputs.iter().map(copy).collect::<Result<_, _>>().map_err(str::to_owned))
    });
    outputs
        .unwrap_or_else(|error| Err(error.to_string()))
        .map_err(|why| shortened(&why, MAX_REASON))
}

fn realize<'py>(
    reference: &Bound<'py, PyAny>,
    call: &Call,
    argument: &Argument,
) -> PyResult<Bound<'py, PyAny>> {
    let py = reference.py();
    match argument {
        Argument::None => py.None().into_bound_py_any(py),
        Argument::Bool(flag) => flag.into_bound_py_any(py),
        Argument::Int(number) => number.into_bound_py_any(py),
        Argument::Float(bits) => f64::from_bits(*bits).into_bound_py_any(py),
        Argument::Complex(real, imaginary) => {
            PyComplex::from_doubles(py, f64::from_bits(*real), f64::from_bits(*imaginary))
                .into_bound_py_any(py)
        }
        Argument::Str(text) => text.into_bound_py_any(py),
        Argument::Symbol(name) => reference.call_method1("symbol", (name,)),
        Argument::Device => reference.getattr("device"),
        Argument::Tensor { index, strides } => {
            let tensor = call
                .tensors
                .get(*index)
                .ok_or_else(|| PyValueError::new_err("a tensor is missing"))?;
            let bytes = PyByteArray::new(py, &tensor.bytes);
            reference.call_method1("input", (bytes, tensor.dtype.name(), &tensor.shape, strides))
        }
        Argument::List(items) => {
            let items = items.iter().map(|item| realize(reference, call, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
    }
}
