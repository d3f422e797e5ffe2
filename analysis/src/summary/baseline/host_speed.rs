//! How much slower the host itself was in one run than in another.
//!
//! A shared machine's speed drifts by more than the regressions that matter, and for whole runs at
//! a time. Operators that only make a view take the same time whatever the model, so they show it.

use super::Run;
use crate::statistics::median;

const VIEWS: [&str; 14] = [
    "as_strided",
    "detach",
    "expand",
    "permute",
    "reshape",
    "resolve_conj",
    "select",
    "slice",
    "squeeze",
    "t",
    "transpose",
    "unsqueeze",
    "view",
    "_unsafe_view",
];
const MIN_VIEWS: usize = 4;
/// More than this is no drift, but another machine or a change in the job.
const MAX_RATIO: f64 = 1.3;

/// By what factor that has lengthened the step of `after`. It is 1 unless the views and the other
/// operators agree, and counts only for the part of the step in which the host runs torch.
pub fn factor(before: &Run, after: &Run) -> f64 {
    let ratios = after.median_op_us.iter().filter_map(|(name, us)| {
        let is_view = name.strip_prefix("aten::").is_some_and(|it| VIEWS.contains(&it));
        Some((is_view, us.per_trace_us / before.median_op_us.get(name)?.per_trace_us))
    });
    let (views, others): (Vec<_>, Vec<_>) = ratios.partition(|&(is_view, _)| is_view);
    let is_enough = views.len() >= MIN_VIEWS;
    let [views, others] = [views, others].map(|all| median(all.into_iter().map(|it| it.1)));
    let Some((views, others)) = views.zip(others).filter(|_| is_enough) else { return 1.0 };
    let ratio = 1_f64.clamp(views.min(others), views.max(others)).clamp(1.0 / MAX_RATIO, MAX_RATIO);
    1.0 / (1.0 - after.share_in_torch + after.share_in_torch / ratio)
}
