//! What healthy models do by design, though it meets a condition.

use super::{Condition, Observation, ObservedTensor};

/// A bias that is smaller than this has not run away, by whatever ratio it grew from nothing.
const ORDINARY_SIZE: f64 = 1.0;

impl Condition {
    /// Whether it is no sign of a fault that the condition holds for `tensor` of `observation`.
    pub fn is_expected(&self, observation: &Observation, tensor: &ObservedTensor) -> bool {
        let own_name = tensor.name.trim_end_matches(".grad").rsplit('.').next().unwrap_or_default();
        let is_bias = own_name.contains("bias");
        let stats = tensor.stats.unwrap_or_default();
        match self.name() {
            "tensor_all_zero" => may_be_zero(observation, tensor),
            // Softmax or a normalization cancels the bias before it, and an expert may get no token.
            "gradient_vanishing" => {
                is_bias || stats.zero_count == stats.count && tensor.name.contains("expert")
            }
            // Some normalizations scale by one plus their weight, and an adapter starts as nothing.
            "weight_initialization" => {
                observation.class().contains("Norm") || tensor.name.contains("lora_")
            }
            "weight_change_too_large" => {
                let before = tensor.previous.as_ref().map(|it| it.view().stats());
                (is_bias || before.is_some_and(|it| it.zero_count == it.count))
                    && stats.abs_mean.is_some_and(|size| size < ORDINARY_SIZE)
            }
            _ => false,
        }
    }
}

/// Whether the buffer `name` may hold that infinity on purpose: as a mask, or to start an extreme.
pub fn may_buffer_hold(name: &str, infinity: f64) -> bool {
    let has_word =
        |word| name.rsplit('.').next().is_some_and(|own| own.split('_').any(|it| it == word));
    if infinity > 0.0 {
        has_word("min") || has_word("best")
    } else {
        has_word("max") || !has_word("running")
    }
}

/// Zeros are ordinary in indices, and in what comes with a module's result: an attention mask or
/// bias, a table of constants, a further loss.
fn may_be_zero(observation: &Observation, tensor: &ObservedTensor) -> bool {
    const ATTENTION_DIMENSIONS: usize = 4;
    let form = tensor.form;
    let result = observation.tensors.iter().find(|it| it.form.is_float && it.form.dimensions > 0);
    match result {
        _ if !form.is_float => true,
        Some(result) if result.name != tensor.name => {
            !form.requires_grad || matches!(form.dimensions, 0 | ATTENTION_DIMENSIONS)
        }
        _ => !form.requires_grad && observation.class().ends_with("Mask"),
    }
}
