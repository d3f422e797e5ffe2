//! How wrong a correct kernel can be.

use super::Call;
use crate::tensor::{Dtype, Tensor};

/// Kernels for narrower types compute in `f32`.
const SINGLE: f64 = f32::EPSILON as f64;

/// The error that one output is allowed.
#[derive(Debug)]
pub struct Tolerance {
    /// For each element, as a share of its size or of its sensitivity.
    pub relative: f64,
    /// For each element, as a share of the root mean square of all.
    pub of_typical: f64,
    /// For each element, as a share of the largest.
    pub of_peak: f64,
    /// What underflow loses, of each term and of the sum.
    pub absolute: f64,
    /// For an error that all elements share.
    pub bias: f64,
    /// The greatest finite value of the output's type.
    pub largest: f64,
}

impl Tolerance {
    pub fn of(call: &Call, output: &Tensor) -> Self {
        let (absolute, largest) = range_of(output.dtype);
        let rounding = if output.dtype.is_float() {
            Self::nudge(call).max(output.dtype.epsilon())
        } else {
            0.0
        };
        let (inner, growth) = (rounding.min(SINGLE), terms(call, output).sqrt());
        let summing = if call.signature.sums_narrowly { rounding / 2.0 + inner } else { inner };
        Self {
            relative: 4.0 * rounding + 16.0 * inner + (summing + 3.0 * inner) * growth,
            of_typical: 2.0 * rounding,
            of_peak: 16.0 * inner,
            absolute: absolute * growth,
            bias: rounding + 8.0 * inner + summing * growth,
            largest,
        }
    }

    /// The precision that the inputs of `call` were worked on in: that of the coarsest.
    pub fn nudge(call: &Call) -> f64 {
        let coarsest = call.inputs().map(|tensor| tensor.dtype.epsilon()).fold(0.0, f64::max);
        coarsest.max(call.signature.product_epsilon).max(f64::EPSILON)
    }
}

/// About how many terms may have been summed for one element of `output`.
fn terms(call: &Call, output: &Tensor) -> f64 {
    let count = |tensor: &Tensor| tensor.shape.iter().product::<usize>().max(1) as f64;
    let mut sizes: Vec<_> = call.inputs().map(count).collect();
    sizes.sort_by(|a, b| b.total_cmp(a));
    let [first, second] = [0, 1].map(|at| sizes.get(at).copied().unwrap_or(1.0));
    let longest = call.inputs().flat_map(|tensor| &tensor.shape).max().map_or(1.0, |it| *it as f64);
    // A reduction, a matrix product, and a scan or a normalisation.
    (first / count(output)).max((first * second / count(output)).sqrt()).max(longest)
}

/// The least step above zero that a device must keep, and the greatest value.
fn range_of(dtype: Dtype) -> (f64, f64) {
    match dtype.complex_part().unwrap_or(dtype) {
        dtype if !dtype.is_float() => (0.0, f64::MAX),
        Dtype::F64 => (f64::MIN_POSITIVE, f64::MAX),
        Dtype::F32 | Dtype::Bf16 => (f32::MIN_POSITIVE.into(), 3.38e38),
        Dtype::F16 => (2f64.powi(-23), 65504.0),
        _ => (2f64.powi(-9), 240.0),
    }
}
