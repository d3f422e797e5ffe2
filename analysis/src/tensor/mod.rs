//! Tensors in the host's memory: their element types, layouts and statistics.

mod decode;
mod dtype;
mod facts;
mod layout;
mod stats;
mod view;

pub use dtype::Dtype;
pub use facts::Facts;
pub use stats::{Stats, Totals};
pub use view::{Tensor, Values, View, ViewError};
