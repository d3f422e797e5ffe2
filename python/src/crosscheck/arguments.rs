//! An operator's arguments and results, copied into plain data.

use dyn_prof_analysis::crosscheck::{Argument, Signature};
use dyn_prof_analysis::tensor::{Dtype, Tensor};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyDict, PyFloat, PyInt, PyString, PyTuple};

use crate::nested;
use crate::tensor::TensorHandle;

/// Why a call cannot be checked.
type Obstacle = &'static str;

/// The tensors take more than the [`Copier`] was given.
pub const TOO_LARGE: Obstacle = "its tensors are too large";
const NOT_DATA: Obstacle = "an argument or a result is not plain data";

pub struct Copier {
    pub tensors: Vec<Tensor>,
    room: usize,
    device: Option<String>,
}

impl Copier {
    pub fn new(max_bytes: usize) -> Self {
        Self { tensors: Vec::new(), room: max_bytes, device: None }
    }

    pub fn signature(
        &mut self,
        op: &str,
        args: &Bound<'_, PyTuple>,
        kwargs: &Bound<'_, PyDict>,
    ) -> Result<Signature, Obstacle> {
        let args = args.iter().map(|it| self.argument(&it)).collect::<Result<_, _>>()?;
        let kwargs = kwargs.iter().map(|(key, it)| Ok((key.to_string(), self.argument(&it)?)));
        let kwargs = kwargs.collect::<Result<_, Obstacle>>()?;
        let device = self.device.take().unwrap_or_else(|| "cpu".to_owned());
        Ok(Signature {
            op: op.to_owned(),
            args,
            kwargs,
            inputs: self.tensors.len(),
            device,
            ..Signature::default()
        })
    }

    /// The place of `value` among the tensors, unless it is `None`.
    pub fn output(&mut self, value: &Bound<'_, PyAny>) -> Result<Option<usize>, Obstacle> {
        if value.is_none() {
            return Ok(None);
        }
        let tensor = result_of(value, self.room)?;
        Ok(Some(self.keep(tensor)))
    }

    fn keep(&mut self, tensor: Tensor) -> usize {
        self.room = self.room.saturating_sub(tensor.bytes.len());
        self.tensors.push(tensor);
        self.tensors.len() - 1
    }

    fn argument(&mut self, value: &Bound<'_, PyAny>) -> Result<Argument, Obstacle> {
        if let Some(scalar) = scalar(value) {
            return Ok(scalar);
        }
        if let Some(handle) = TensorHandle::of(value) {
            let index = self.keep(copy(&handle, self.room)?);
            return Ok(Argument::Tensor {
                index,
                strides: self.note_place(value).map_err(|_| NOT_DATA)?,
            });
        }
        if let Some(items) = nested::items(value) {
            let items = items.iter().map(|item| self.argument(item));
            return items.collect::<Result<_, _>>().map(Argument::List);
        }
        match value.get_type().fully_qualified_name().map_err(|_| NOT_DATA)?.to_string().as_str() {
            "torch.dtype" | "torch.layout" | "torch.memory_format" => {
                Ok(Argument::Symbol(value.to_string()))
            }
            "torch.device" => Ok(Argument::Device),
            _ => Err(NOT_DATA),
        }
    }

    /// Notes the device of `tensor`, and returns its strides, so that a replay can have both.
    fn note_place(&mut self, tensor: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
        let py = tensor.py();
        if self.device.is_none() && !tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            self.device = Some(tensor.getattr("device")?.getattr("type")?.extract()?);
        }
        tensor.call_method0(intern!(py, "stride"))?.extract()
    }
}

/// A copy of a tensor, or a number as a tensor of no dimensions.
pub fn result_of(value: &Bound<'_, PyAny>, max_bytes: usize) -> Result<Tensor, Obstacle> {
    let (dtype, bytes) = match scalar(value) {
        Some(Argument::Bool(flag)) => (Dtype::Bool, vec![flag.into()]),
        Some(Argument::Int(number)) => (Dtype::I64, number.to_le_bytes().into()),
        Some(Argument::Float(bits)) => (Dtype::F64, bits.to_le_bytes().into()),
        _ => return copy(&TensorHandle::of(value).ok_or(NOT_DATA)?, max_bytes),
    };
    Ok(Tensor { dtype, shape: Vec::new(), bytes })
}

fn copy(handle: &TensorHandle<'_>, max_bytes: usize) -> Result<Tensor, Obstacle> {
    if handle.is_in_graph() {
        return Err("a CUDA graph is being captured");
    }
    if handle.facts.dense_bytes() > max_bytes {
        return Err(TOO_LARGE);
    }
    let dense = handle.facts.note.is_none().then(|| handle.to_tensor()).flatten();
    dense.ok_or("a tensor is not an ordinary dense one")
}

fn scalar(value: &Bound<'_, PyAny>) -> Option<Argument> {
    if value.is_none() {
        Some(Argument::None)
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Some(Argument::Bool(flag.is_true()))
    } else if value.is_instance_of::<PyInt>() {
        value.extract().ok().map(Argument::Int)
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Some(Argument::Float(number.value().to_bits()))
    } else if let Ok(number) = value.cast::<PyComplex>() {
        Some(Argument::Complex(number.real().to_bits(), number.imag().to_bits()))
    } else {
        Some(Argument::Str(value.cast::<PyString>().ok()?.to_string_lossy().into_owned()))
    }
}
