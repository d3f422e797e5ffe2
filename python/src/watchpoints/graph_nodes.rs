//! Asks `nan_origin.py` which operators may have made a NaN or an infinity.

use dyn_prof_analysis::conditions::{GraphNode, Moment};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::interrupt;

/// None, if the graph cannot be read. That is no reason to lose the hit.
pub fn find(
    moment: Moment,
    outputs: &Bound<'_, PyDict>,
    inputs: &Bound<'_, PyDict>,
    end: Option<u64>,
) -> Vec<GraphNode> {
    let py = outputs.py();
    let module = py.import("dyn_prof._torch.watch.nan_origin");
    let found = module.and_then(|module| match (moment, end) {
        (Moment::Output, _) => module.call_method1("of_outputs", (outputs, inputs))?.extract(),
        (_, Some(end)) => module.call_method1("of_gradients", (end,))?.extract(),
        (_, None) => Ok(Vec::new()),
    });
    let graph_node = |(node, takes_constant, is_at_pole, is_half)| GraphNode {
        node,
        takes_constant,
        is_at_pole,
        is_half,
    };
    interrupt::ok(py, found).unwrap_or_default().into_iter().map(graph_node).collect()
}
