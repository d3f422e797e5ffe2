//! One output against the reference's: element by element, and then for a bias.

use super::Verdict;
use super::screen::screen;
use super::tolerance::MASK;
use super::tolerance::Tolerance;
use crate::tensor::{Tensor, walk_together};

/// How many standard errors make a bias certain.
const SIGNIFICANCE: f64 = 6.0;

/// For each element, how far a relative change of the inputs by 1 would move it.
///
/// That is about its size, unless terms cancel in it, or it sits on a tie or a step.
pub struct Sensitivity(Vec<f64>);

impl Sensitivity {
    /// From the results of reruns whose inputs were moved by `epsilon`.
    pub fn of<'a>(
        reference: &Tensor,
        nudged: impl Iterator<Item = &'a Tensor>,
        epsilon: f64,
    ) -> Self {
        let mut moves = vec![0.0; reference.real_view().len()];
        for nudged in nudged.filter(|it| it.shape == reference.shape) {
            let mut moves = moves.iter_mut();
            walk_together([reference.real_view(), nudged.real_view()], |[before, after]| {
                let moved = (after - before).abs() / epsilon;
                if let Some(most) = moves.next().filter(|_| moved.is_finite()) {
                    *most = moved.max(*most);
                }
            });
        }
        Self(moves)
    }
}

/// Whether errors lean one way, by more than chance and more than is allowed.
#[derive(Default)]
struct Lean {
    sum: f64,
    squares: f64,
    scale: f64,
}

impl Lean {
    fn add(&mut self, error: f64, scale: f64) {
        (self.sum, self.squares, self.scale) =
            (self.sum + error, self.squares + error * error, self.scale + scale);
    }

    fn exceeds(&self, allowed: f64) -> bool {
        self.sum.abs() > (allowed * self.scale).max(SIGNIFICANCE * self.squares.sqrt())
    }
}

pub fn judge(
    own: &Tensor,
    reference: &Tensor,
    tolerance: &Tolerance,
    sensitivity: Option<&Sensitivity>,
) -> Verdict {
    let mut verdict = Verdict {
        dtype: own.dtype.name().to_owned(),
        reference_dtype: reference.dtype.name().to_owned(),
        shape: own.shape.clone(),
        ..Verdict::default()
    };
    if own.shape != reference.shape || own.real_view().len() != reference.real_view().len() {
        let error =
            format!("its shape is {:?}, and the reference's {:?}", own.shape, reference.shape);
        return Verdict { error: Some(error), ..verdict };
    }
    if own == reference {
        return verdict;
    }
    if sensitivity.is_none() && screen(own, reference, tolerance, &mut verdict) {
        return verdict;
    }
    let least = reference.real_view().stats().min.filter(|&least| least <= MASK);
    let masks = least.map_or(MASK, |least| (least / 2.0).max(-1e30));
    let (typical, peak) = scale_of(reference, masks);
    let floor = tolerance.floor(typical, peak);
    let (mut gain, mut offset, mut size) = (Lean::default(), Lean::default(), 0.0);
    let (mut index, mut wrong, mut excused, mut worst) = (0, 0, 0, (0, 0.0, 0.0));
    walk_together([own.real_view(), reference.real_view()], |[value, right]| {
        let moves = sensitivity.and_then(|it| it.0.get(index)).copied().unwrap_or(0.0);
        let (error, scale) = (value - right, right.abs().max(moves));
        let excess = if value == right || value.is_nan() && right.is_nan() {
            0.0
        } else if !own.dtype.is_float() {
            excused += usize::from(moves > 0.0);
            if moves > 0.0 { 0.0 } else { f64::MAX }
        } else if value.abs() >= tolerance.largest
            && right * value.signum() >= tolerance.largest
            && (value.is_infinite() || own.dtype.size() == 1)
        {
            // Too large for its type, which then has an infinity or its greatest value.
            0.0
        } else if error.is_finite() {
            error.abs() / (tolerance.relative * scale + floor)
        } else if tolerance.is_finite_only {
            0.0
        } else {
            f64::MAX
        };
        if error.is_finite() && right > masks && right < 1e150 {
            verdict.max_abs_error = verdict.max_abs_error.max(error.abs());
            // What underflow loses is always towards zero.
            let error = if error.abs() > tolerance.absolute { error } else { 0.0 };
            gain.add(if right < 0.0 { -error } else { error }, scale);
            offset.add(error, scale);
            size += right.abs();
        }
        wrong += usize::from(excess > 1.0);
        if excess > verdict.of_tolerance {
            (verdict.of_tolerance, worst) = (excess.min(f64::MAX), (index, value, right));
        }
        index += 1;
    });

    let share = |part: f64, whole: f64| {
        if whole > 0.0 { (part / whole).clamp(f64::MIN, f64::MAX) } else { 0.0 }
    };
    verdict.max_rel_error = share(verdict.max_abs_error, peak);
    verdict.bias = share(gain.sum, size);
    let leaning = [(&gain, "too large", "too small"), (&offset, "too high", "too low")]
        .into_iter()
        .find(|(lean, ..)| own.dtype.is_float() && lean.exceeds(tolerance.bias));
    verdict.error = if wrong > 0 {
        let (at, value, right) = worst;
        Some(format!(
            "{wrong} of {index} values are wrong; element {at} is {value:.7e} and should be {right:.7e}"
        ))
    } else if !own.dtype.is_float() && own.dtype == reference.dtype && excused == 0 {
        // An f64 does not tell all large integers apart.
        Some("its integers differ in their last bits".to_owned())
    } else {
        leaning.map(|(lean, above, below)| {
            let way = if lean.sum > 0.0 { above } else { below };
            format!("its values are {:.1e} {way} on the whole", share(lean.sum.abs(), size))
        })
    };
    verdict
}

/// The root mean square and the largest of the finite values above `masks`.
fn scale_of(tensor: &Tensor, masks: f64) -> (f64, f64) {
    let (mut squares, mut peak, mut count) = (0.0, 0.0f64, 0.0f64);
    walk_together([tensor.real_view()], |[value]| {
        if value > masks && value < 1e150 {
            (squares, peak, count) = (squares + value * value, peak.max(value.abs()), count + 1.0);
        }
    });
    ((squares / count.max(1.0)).sqrt().min(peak), peak)
}
