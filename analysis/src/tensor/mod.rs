//! Tensors in the host's memory: their element types, layouts and statistics.

mod decode;
pub mod distance;
mod dtype;
mod facts;
pub mod file;
mod layout;
mod stats;
#[cfg(test)]
mod tests;
mod view;

pub use dtype::Dtype;
pub use facts::Facts;
pub use stats::{Stats, Totals};
pub use view::{Tensor, Values, View, ViewError, walk_together};
