//! A tensor's own memory on the host.

use std::ops::Range;

use dyn_prof_analysis::tensor::{Dtype, View};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString, PyTuple};

use super::torch::Torch;

/// Where a tensor's elements are in its storage. It holds no address, since storage can move.
pub struct Host<'py> {
    storage: Bound<'py, PyAny>,
    bytes: Range<usize>,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'py> Host<'py> {
    /// `None` unless the bytes in the host's memory are the values of `tensor`, which is plain.
    ///
    /// Sparse, nested and wrapped tensors show themselves by having no strides or storage.
    pub fn of(torch: &Torch, tensor: &Bound<'py, PyAny>, shape: Vec<usize>) -> Option<Self> {
        let py = tensor.py();
        let call = |name| tensor.call_method0(name).ok();
        if !tensor.getattr(intern!(py, "is_cpu")).ok()?.is_truthy().ok()? {
            return None;
        }
        let dtype = torch.dtype(&tensor.getattr(intern!(py, "dtype")).ok()?)?;
        if call(intern!(py, "is_neg"))?.is_truthy().ok()?
            || dtype.complex_part().is_some() && call(intern!(py, "is_conj"))?.is_truthy().ok()?
        {
            return None;
        }
        let strides = sizes(&call(intern!(py, "stride"))?)?;
        let start = number(tensor, intern!(py, "storage_offset"))?.checked_mul(dtype.size())?;
        let end = start.checked_add(View::span(dtype, &shape, &strides).ok()?)?;
        let storage = call(intern!(py, "untyped_storage"))?;
        let host = Self { storage, bytes: start..end, dtype, shape, strides };
        host.memory().is_some().then_some(host)
    }

    /// The size of a contiguous copy.
    pub fn dense_bytes(&self) -> usize {
        self.shape.iter().fold(self.dtype.size(), |bytes, length| bytes.saturating_mul(*length))
    }

    /// Shows the elements to `read`, which must run no Python code.
    pub fn with_view<T>(&self, read: impl FnOnce(View<'_>) -> T) -> Option<T> {
        View::new(self.memory()?, self.dtype, &self.shape, &self.strides).ok().map(read)
    }

    fn memory(&self) -> Option<&[u8]> {
        if self.bytes.is_empty() {
            return Some(&[]);
        }
        let py = self.storage.py();
        // FSDP frees a parameter by shrinking its storage, and leaves its shape alone.
        let size = number(&self.storage, intern!(py, "nbytes"))?;
        let address = number(&self.storage, intern!(py, "data_ptr"))?;
        if address == 0 || size < self.bytes.end {
            return None;
        }
        let start = std::ptr::with_exposed_provenance(address + self.bytes.start);
        // SAFETY: the range is within a storage on the host, which `self` keeps alive. Only another
        // thread could resize or write it meanwhile, and that would race with any operator too.
        Some(unsafe { std::slice::from_raw_parts(start, self.bytes.len()) })
    }
}

fn number(object: &Bound<'_, PyAny>, method: &Bound<'_, PyString>) -> Option<usize> {
    size(&object.call_method0(method).ok()?)
}

pub fn sizes(tuple: &Bound<'_, PyAny>) -> Option<Vec<usize>> {
    tuple.cast::<PyTuple>().ok()?.iter_borrowed().map(|it| size(&it)).collect()
}

/// Tracers have sizes of their own kinds, and would notice one being made an integer.
fn size(value: &Bound<'_, PyAny>) -> Option<usize> {
    value.cast_exact::<PyInt>().ok()?.extract().ok()
}
