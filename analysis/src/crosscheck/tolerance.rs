//! How wrong a correct kernel can be.

use super::Call;
use crate::tensor::{Dtype, Tensor};

/// Values this far below zero may be masks, which say nothing of the scale of the others.
pub const MASK: f64 = -1e4;

/// Kernels for narrower types compute in `f32`.
const SINGLE: f64 = f32::EPSILON as f64;

/// The error that one output is allowed.
#[derive(Debug)]
pub struct Tolerance {
    /// For each element, as a share of its size or of its sensitivity.
    pub relative: f64,
    /// For each element, as a share of the root mean square of all.
    of_typical: f64,
    /// For each element, as a share of the largest.
    of_peak: f64,
    /// What underflow loses, of each term and of the sum.
    pub absolute: f64,
    /// For an error that all elements share.
    pub bias: f64,
    /// The greatest finite value of the output's type.
    pub largest: f64,
    /// Whether only the elements that are finite on both sides can be compared.
    pub is_finite_only: bool,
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
        let narrow = if call.signature.sums_narrowly { rounding * growth / 2.0 } else { 0.0 };
        // However long the sum, a wrong sign or a lost half must not pass.
        let summing = inner * growth + narrow.min(0.1);
        Self {
            relative: 4.0 * rounding + 16.0 * inner + 3.0 * inner * growth + summing,
            of_typical: 2.0 * rounding + narrow.min(0.1),
            of_peak: 16.0 * inner,
            absolute: absolute * growth,
            bias: rounding + 8.0 * inner + summing,
            largest,
            is_finite_only: spreads_nan_freely(call),
        }
    }

    /// What any element may be off by, in a tensor with that root mean square and largest value.
    pub fn floor(&self, typical: f64, peak: f64) -> f64 {
        self.of_typical * typical + self.of_peak * peak + self.absolute
    }

    /// The precision that the inputs of `call` were worked on in: that of the coarsest.
    pub fn nudge(call: &Call) -> f64 {
        // Nothing is computed in float8, which only holds values.
        let worked_on = call.inputs().filter(|tensor| tensor.dtype.size() > 1);
        let coarsest = worked_on.map(|tensor| tensor.dtype.epsilon()).fold(0.0, f64::max);
        let has_float8 = call.inputs().any(|it| it.dtype.is_float() && it.dtype.size() == 1);
        let floor = if has_float8 { SINGLE } else { f64::EPSILON };
        coarsest.max(call.signature.working_epsilon).max(floor)
    }
}

/// A right convolution may skip its padding, or multiply those zeros by a NaN or an infinity. A
/// device also has other algorithms than the CPU for transforms, running means and factors.
fn spreads_nan_freely(call: &Call) -> bool {
    const BY_DEVICE: [&str; 7] = ["fft", "_norm", "linalg_", "ormqr", "geqrf", "cdist", "pdist"];
    let Some(name) = call.signature.aten_name() else { return false };
    let is_by_device =
        call.signature.is_on_device() && BY_DEVICE.iter().any(|it| name.contains(it));
    (name.starts_with("conv") || is_by_device)
        && call.operands().any(|it| !it.real_view().is_finite())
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
