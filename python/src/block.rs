//! A capture that lasts as long as a `with` block.

use std::sync::Mutex;

use dyn_prof::embed;
use pyo3::prelude::*;

use crate::interrupt;

#[pyclass(frozen)]
pub struct Block(Mutex<Option<embed::Block>>);

/// Starts the capture that the JSON object `keys` asks for, or logs why not.
#[pyfunction]
pub fn begin_block(py: Python<'_>, keys: &str) -> PyResult<Block> {
    interrupt::after(Block(py.detach(|| embed::Block::begin(keys)).into()))
}

#[pymethods]
impl Block {
    /// Returns the receipt, or null, as JSON.
    fn end(&self, py: Python<'_>, raised: Option<&str>) -> PyResult<String> {
        let block = self.0.lock().ok().and_then(|mut block| block.take());
        let receipt = py.detach(|| block?.end(raised));
        interrupt::after(serde_json::to_string(&receipt).unwrap_or_else(|_| "null".to_owned()))
    }
}
