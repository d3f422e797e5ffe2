//! How far apart two tensors are, by their statistics.

use super::described::{Described, Figures, is_fill};
use super::gap::{Gap, against, brief};
use super::tolerance::Allowance;

/// Sums of integers are exact in neither order nor width.
const SUM_OF_INTEGERS: f64 = 1e-9;

/// The gap that most exceeds what is allowed. `None` if they have no statistic in common.
///
/// `two_writers` says that one side's sums are ours, and the other's were made by msprobe.
pub fn gap(
    a: &Described<'_>,
    b: &Described<'_>,
    allowance: Allowance,
    two_writers: bool,
) -> Option<Gap> {
    // Each type has its own lowest number, which swamps all figures but the largest value.
    let is_filled_otherwise = a.is_masked() && b.is_masked() && a.figures.min != b.figures.min;
    if is_filled_otherwise && a.non_finite()[..2] == b.non_finite()[..2] {
        return of_masks(a, b, allowance);
    }
    let zeros = a.zeros.zip(b.zeros).filter(|_| a.is_exact());
    let counts = a.counts.zip(b.counts).into_iter().flat_map(|(a, b)| a.into_iter().zip(b));
    let mut counts =
        ["NaN", "+Inf", "-Inf"].into_iter().zip(counts).chain(zeros.map(|it| ("0", it)));
    if let Some((name, (a, b))) = counts.find(|(_, (a, b))| a != b) {
        return Some(Gap::total(format!("the count of {name} is {}", against(a, b))));
    }

    let (x, y) = a.finite.zip(b.finite).unwrap_or((a.figures, b.figures));
    let of_sums = match (a.is_exact(), two_writers) {
        (true, _) => SUM_OF_INTEGERS,
        (false, true) => allowance.relative + msprobes_rounding(a),
        (false, false) => allowance.relative,
    };
    let root = a.len().sqrt().max(1.0);
    let largest = x.magnitude().max(y.magnitude());
    // A mean near zero has no scale of its own.
    let typical = x.norm.zip(y.norm).map_or(largest, |(x, y)| x.max(y) / root);
    let gap = |name, pick: fn(Figures) -> Option<f64>, unit: f64, scale, allowed| {
        let (x, y) = pick(x).zip(pick(y))?;
        let error = match (x - y).abs() {
            _ if x == y || (x.is_nan() && y.is_nan()) => 0.0,
            gap if gap.is_finite() => allowance.error(gap / unit, scale),
            _ => f64::INFINITY,
        };
        Some(Gap::new(error, allowed, || format!("{name} is {}", against(brief(x), brief(y)))))
    };
    let gaps = [
        gap("Mean", |it| it.mean, 1.0, typical, of_sums),
        gap("Min", |it| it.min, 1.0, largest, allowance.outlier),
        gap("Max", |it| it.max, 1.0, largest, allowance.outlier),
        gap("Norm", |it| it.norm, root, typical, of_sums),
    ];
    // Equal counts are an answer too, where no value is finite.
    Gap::widest(gaps.into_iter().flatten()).or(a.counts.and(b.counts).map(|_| Gap::default()))
}

/// By how many values are masked, and by the largest of the others.
fn of_masks(a: &Described<'_>, b: &Described<'_>, allowance: Allowance) -> Option<Gap> {
    let share = |it: &Described<'_>| match it.figures.min? {
        f64::NEG_INFINITY => Some(it.counts?[2] as f64 / it.len()),
        fill => Some(it.figures.mean? / fill),
    };
    // A sum of two masks overflows where both are filled, and then its figures do not count them.
    let is_mixed = |it: &Described<'_>| it.finite.and_then(|it| it.min).is_some_and(is_fill);
    let shares = share(a).zip(share(b)).filter(|_| !is_mixed(a) && !is_mixed(b));
    let largest = a.figures.max.zip(b.figures.max).filter(|(x, y)| !is_fill(*x) || !is_fill(*y));
    let gap = |name, (x, y): (f64, f64), allowed| {
        let error = allowance.error((x - y).abs(), x.abs().max(y.abs()));
        Gap::new(error, allowed, || format!("{name} is {}", against(brief(x), brief(y))))
    };
    let of_share = shares.map(|it| gap("the masked share", it, allowance.relative));
    Gap::widest(of_share.into_iter().chain(largest.map(|it| gap("Max", it, allowance.outlier))))
}

/// msprobe sums in float32, which drifts over many values, and rounds to the tensor's own dtype.
fn msprobes_rounding(tensor: &Described<'_>) -> f64 {
    let last_digit = match tensor.dtype.as_str() {
        "float64" => return 1e-12,
        "bfloat16" => 2f64.powi(-7),
        "float16" => 2f64.powi(-10),
        _ => 2f64.powi(-20),
    };
    last_digit + (tensor.len() * 2f64.powi(-28)).min(0.02)
}
