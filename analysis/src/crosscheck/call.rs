//! One call of an operator, as data alone. On a disk or a wire it is a safetensors file.

use serde::{Deserialize, Serialize};

use crate::tensor::Tensor;
use crate::tensor::file::{read_bundle, write_bundle};

/// A call, with copies of what went in and what came out.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    /// All but the tensors' values.
    pub signature: Signature,
    /// The inputs as they were before the call, and then the outputs.
    pub tensors: Vec<Tensor>,
}

/// What was called, and how.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub op: String,
    pub args: Vec<Argument>,
    pub kwargs: Vec<(String, Argument)>,
    /// How many of the tensors are inputs.
    pub inputs: usize,
    /// The place of each output among the tensors, unless it is absent.
    pub outputs: Vec<Option<usize>>,
    /// The kind of device that ran it.
    pub device: String,
    /// A precision coarser than its types' that a correct kernel may work in, such as TF32's, or 0.
    pub working_epsilon: f64,
    /// Whether a correct kernel may keep its sums in the type of its outputs.
    pub sums_narrowly: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Argument {
    None,
    Bool(bool),
    Int(i64),
    /// Its bits, since JSON has no infinity.
    Float(u64),
    Complex(u64, u64),
    Str(String),
    /// A dtype, a layout or a memory format, such as `torch.strided`.
    Symbol(String),
    /// Whichever device runs it.
    Device,
    Tensor {
        index: usize,
        strides: Vec<usize>,
    },
    List(Vec<Argument>),
}

impl Call {
    pub fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().take(self.signature.inputs)
    }

    /// Its inputs without those that it is given by keyword, as `out` is, whatever that holds.
    pub fn operands(&self) -> impl Iterator<Item = &Tensor> {
        let items = self.signature.args.iter().flat_map(|it| match it {
            Argument::List(items) => items,
            one => std::slice::from_ref(one),
        });
        items.filter_map(|it| match it {
            Argument::Tensor { index, .. } => self.tensors.get(*index),
            _ => None,
        })
    }

    pub fn outputs(&self) -> impl Iterator<Item = Option<&Tensor>> {
        self.signature.outputs.iter().map(|index| self.tensors.get((*index)?))
    }

    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        1024 + self.tensors.iter().map(|tensor| tensor.bytes.len()).sum::<usize>()
    }

    /// As a file, whose tensors are `input.<i>` and `output.<i>`.
    pub fn encode(&self) -> Result<Vec<u8>, String> {
        let signature = serde_json::to_string(&self.signature).map_err(|it| it.to_string())?;
        let named =
            self.tensors.iter().enumerate().map(|(at, it)| (self.signature.name_of(at), it));
        let mut file = Vec::with_capacity(self.bytes());
        write_bundle(named, Some(signature), &mut file).map_err(|error| error.to_string())?;
        Ok(file)
    }

    /// Reads what [`encode`](Self::encode) wrote, trusting none of it.
    pub fn decode(file: &[u8]) -> Result<Self, String> {
        let unreadable = |why: &dyn std::fmt::Display| format!("it is not a saved call: {why}");
        let (mut named, note) = read_bundle(file).map_err(|it| unreadable(&it))?;
        let signature: Signature = serde_json::from_str(&note).map_err(|it| unreadable(&it))?;
        let tensors: Option<_> =
            (0..named.len()).map(|at| named.remove(&signature.name_of(at))).collect();
        Ok(Self { tensors: tensors.ok_or_else(|| unreadable(&"a tensor is missing"))?, signature })
    }
}

impl Signature {
    /// Such as `addmm`, if it is one of torch's own operators.
    pub fn aten_name(&self) -> Option<&str> {
        self.op.strip_prefix("aten.")?.split('.').next()
    }

    /// Whether other kernels ran it than the CPU's.
    pub fn is_on_device(&self) -> bool {
        !matches!(self.device.as_str(), "cpu" | "")
    }

    fn name_of(&self, tensor: usize) -> String {
        match tensor.checked_sub(self.inputs) {
            Some(output) => format!("output.{output}"),
            None => format!("input.{tensor}"),
        }
    }
}
