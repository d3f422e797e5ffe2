//! A capture that lasts as long as a `with` block.

use dyn_prof::embed;
use pyo3::prelude::*;

use crate::interrupt;

#[pyclass]
pub struct Block(Option<embed::Block>);

/// Starts the capture that the JSON object `keys` asks for, or logs why not.
#[pyfunction]
pub fn begin_block(py: Python<'_>, keys: &str) -> PyResult<Block> {
    interrupt::after(Block(py.detach(|| embed::Block::begin(keys))))
}

#[pymethods]
impl Block {
    /// Returns the receipt, or null, as JSON.
    fn end(&mut self, py: Python<'_>) -> PyResult<String> {
        let block = self.0.take();
        let receipt = py.detach(|| block?.end());
        interrupt::after(serde_json::to_string(&receipt).unwrap_or_else(|_| "null".to_owned()))
    }
}
