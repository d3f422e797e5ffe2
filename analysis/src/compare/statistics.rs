//! How far apart two tensors are, by their statistics.

use super::described::{Described, Figures};
use super::judge::{Gap, against, brief};
use super::tolerance::Allowance;

/// Sums of integers are exact in neither order nor width.
const SUM_OF_INTEGERS: f64 = 1e-9;

/// The gap that most exceeds what is allowed. `None` if they have no statistic in common.
///
/// `two_writers` says that one side's sums are ours, and the other's were made by msprobe.
pub fn gap(a: &Described, b: &Described, allowance: Allowance, two_writers: bool) -> Option<Gap> {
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
        gap("Min", |it| it.min, 1.0, largest, allowance.relative),
        gap("Max", |it| it.max, 1.0, largest, allowance.relative),
        gap("Norm", |it| it.norm, root, typical, of_sums),
    ];
    // Equal counts are an answer too, where no value is finite.
    Gap::widest(gaps.into_iter().flatten()).or(a.counts.and(b.counts).map(|_| Gap::default()))
}

/// msprobe sums in float32, which drifts over many values, and rounds to the tensor's own dtype.
fn msprobes_rounding(tensor: &Described) -> f64 {
    let last_digit = match tensor.dtype.as_str() {
        "float64" => return 1e-12,
        "bfloat16" => 2f64.powi(-7),
        "float16" => 2f64.powi(-10),
        _ => 2f64.powi(-20),
    };
    last_digit + (tensor.len() * 2f64.powi(-28)).min(0.02)
}
