//! How far one tensor is from another, value by value.

use super::{Tensor, View};

const BLOCK: usize = 1024;

/// How far a tensor is from its reference. A complex value counts as its two parts.
///
/// Errors and sizes are over the places where both values are finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Distance {
    /// Of the angle between them: 1 if both are all zeros, and 0 if only one is.
    pub cosine: f64,
    pub max_abs: f64,
    /// The largest error as a share of the reference's value, where that is not zero.
    pub max_rel: f64,
    /// The share of values within 0.1% of the reference's. The same NaN or infinity is within.
    pub within_1_permille: f64,
    /// The share of values within 0.5%.
    pub within_5_permille: f64,
    /// The places at which one has a NaN or an infinity, and the other has not the same.
    pub unmatched: usize,
    pub rms_error: f64,
    /// The root of the mean square, of whichever has the greater.
    pub rms: f64,
    /// The largest absolute value in either.
    pub magnitude: f64,
}

impl Distance {
    /// `None` if their shapes differ, only one is complex, or one has too few bytes.
    pub fn between(reference: &Tensor, other: &Tensor) -> Option<Self> {
        Self::after(|_, value| value, reference, other)
    }

    /// As [`between`](Self::between), with each value put through `change` first, after its side.
    pub fn after(
        change: impl Fn(usize, f64) -> f64,
        reference: &Tensor,
        other: &Tensor,
    ) -> Option<Self> {
        let views = [real(reference)?, real(other)?];
        if reference.shape != other.shape || views[0].shape() != views[1].shape() {
            return None;
        }
        let mut distance = Self::default();
        let (mut finite, mut within) = (0_usize, [0_usize; 2]);
        for_each_pair(&views, &change, |x, y| {
            let is_within = if x.is_finite() && y.is_finite() {
                let error = (x - y).abs();
                finite += 1;
                distance.magnitude = distance.magnitude.max(x.abs()).max(y.abs());
                distance.max_abs = distance.max_abs.max(error);
                if x != 0.0 {
                    distance.max_rel = distance.max_rel.max(error / x.abs());
                }
                [1e-3, 5e-3].map(|share| error <= share * x.abs())
            } else {
                let is_same = x == y || (x.is_nan() && y.is_nan());
                distance.unmatched += usize::from(!is_same);
                [is_same; 2]
            };
            within = [0, 1].map(|at| within[at] + usize::from(is_within[at]));
        });
        let share =
            |count| if views[0].is_empty() { 1.0 } else { count as f64 / views[0].len() as f64 };
        [distance.within_1_permille, distance.within_5_permille] = within.map(share);
        distance.add_sums(&views, change, finite);
        Some(distance)
    }

    /// A second pass, in units of the largest value, so that no square overflows or vanishes.
    fn add_sums(
        &mut self,
        views: &[View<'_>; 2],
        change: impl Fn(usize, f64) -> f64,
        finite: usize,
    ) {
        let unit = self.magnitude.max(f64::MIN_POSITIVE);
        let [mut xx, mut yy, mut xy, mut errors] = [0.0; 4];
        for_each_pair(views, change, |x, y| {
            if x.is_finite() && y.is_finite() {
                let (x, y) = (x / unit, y / unit);
                xx += x * x;
                yy += y * y;
                xy += x * y;
                errors += (x - y) * (x - y);
            }
        });
        let root_mean = |squares: f64| (squares / finite.max(1) as f64).sqrt() * unit;
        self.rms = root_mean(xx.max(yy));
        self.rms_error = root_mean(errors);
        self.cosine = match (xx * yy).sqrt() {
            0.0 => f64::from(xx == yy),
            lengths => (xy / lengths).clamp(-1.0, 1.0),
        };
    }
}

/// A view in which the parts of a complex value are a last dimension.
fn real(tensor: &Tensor) -> Option<View<'_>> {
    let part = tensor.dtype.complex_part();
    let shape: Vec<_> = tensor.shape.iter().copied().chain(part.map(|_| 2)).collect();
    View::contiguous(&tensor.bytes, part.unwrap_or(tensor.dtype), &shape).ok()
}

fn for_each_pair(
    views: &[View<'_>; 2],
    change: impl Fn(usize, f64) -> f64,
    mut visit: impl FnMut(f64, f64),
) {
    let [mut a, mut b] = views.each_ref().map(View::values);
    let (mut xs, mut ys) = ([0.0; BLOCK], [0.0; BLOCK]);
    while let count @ 1.. = a.fill(&mut xs).min(b.fill(&mut ys)) {
        xs[..count].iter().zip(&ys).for_each(|(&x, &y)| visit(change(0, x), change(1, y)));
    }
}
