//! Which overflows of gradients are loss scaling at work. Such a step is skipped, and harms nothing.

use super::{Moment, Observation, ObservedTensor};

/// The steps in a row that may overflow at one scale. A scaler that adapts may count far fewer
/// steps than we do, if gradients are accumulated.
const MAX_FIXED_OVERFLOWS: u64 = 3;
const MAX_DYNAMIC_OVERFLOWS: u64 = 100;
/// From gradients under this, no sum or product of a sane module overflows a type wider than float16.
const FAR_FROM_OVERFLOW: f64 = 1e19;

/// How the loss of a backward pass was scaled.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scaling {
    /// What it was multiplied by.
    pub scale: f64,
    /// The scaler goes no lower.
    pub min_scale: f64,
    /// Whether the scaler backs off after an overflow.
    pub is_dynamic: bool,
    /// Whether it was finite before.
    pub is_loss_finite: bool,
}

/// The latest steps in a row that overflowed while the scale did not fall.
#[derive(Debug, Default)]
pub struct Overflows {
    last: Option<(u64, f64)>,
    steps: u64,
}

impl Overflows {
    /// Whether `observation`, in `step`, shows an overflow that a smaller scale may yet cure.
    pub fn excuse(&mut self, observation: &Observation, step: u64) -> bool {
        let Some(Scaling { scale, min_scale, is_dynamic, is_loss_finite }) = observation.scaling
        else {
            return false;
        };
        let can_fall = scale > min_scale.max(1.0);
        if !is_loss_finite
            || !can_fall
            || !observation.tensors.iter().any(ObservedTensor::is_non_finite)
        {
            return false;
        }
        // After its first overflow, a step's gradients may be broken by ways that were not seen.
        if self.last.is_none_or(|it| it.0 != step) {
            if is_beyond_scaling(observation) {
                return false;
            }
            let is_stuck = self.last.is_some_and(|(then, old)| then + 1 == step && old <= scale);
            self.steps = if is_stuck { self.steps + 1 } else { 1 };
            self.last = Some((step, scale));
        }
        self.steps <= if is_dynamic { MAX_DYNAMIC_OVERFLOWS } else { MAX_FIXED_OVERFLOWS }
    }
}

/// Whether a module made it from modest gradients, in types that have room for any scale.
fn is_beyond_scaling(Observation { moment, inputs, graph_nodes, .. }: &Observation) -> bool {
    let is_modest = |it: &ObservedTensor| {
        !it.is_non_finite() && it.stats.is_some_and(|it| it.norm < Some(FAR_FROM_OVERFLOW))
    };
    *moment == Moment::PassedGradient
        && !graph_nodes.is_empty()
        && !graph_nodes.iter().any(|it| it.is_half)
        && inputs.iter().all(is_modest)
}
