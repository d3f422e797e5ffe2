//! What is known of a tensor without its values.

use std::borrow::Cow;

use serde_json::Value;

/// A framework's tensor, described. It may be of a kind that has no [`View`](super::View).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// The framework's name for the type of its elements, such as `torch.float32`.
    pub dtype: Cow<'static, str>,
    /// Its shape. That of a distributed tensor is its local shard's.
    pub shape: Vec<usize>,
    pub requires_grad: bool,
    /// Why its values were not seen, or which were.
    pub note: Option<String>,
    /// The ranks that hold a distributed tensor, as nested lists.
    pub device_mesh: Option<Value>,
    /// How it is spread along each dimension of that mesh.
    pub placements: Option<Value>,
}

impl Facts {
    /// The size of a contiguous copy of its values, or more.
    pub fn dense_bytes(&self) -> usize {
        let size =
            super::Dtype::from_name(&self.dtype).map_or(size_of::<f32>(), super::Dtype::size);
        self.shape.iter().fold(size, |bytes, length| bytes.saturating_mul(*length))
    }
}
