//! The numbers that conditions compare.

use super::ObservedTensor;
use crate::tensor::{View, walk_together};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    NonFinite,
    AbsMean,
    Max,
    Min,
    Mean,
    Spread,
    ZeroShare,
    RangeShare,
    UpdateRatio,
    /// How many elements a step changed.
    Changed,
}

const COMPARED: [(&str, Figure); 8] = [
    ("abs_mean", Figure::AbsMean),
    ("max", Figure::Max),
    ("min", Figure::Min),
    ("mean", Figure::Mean),
    ("max_min", Figure::Spread),
    ("zero_percentage", Figure::ZeroShare),
    ("range_percentage", Figure::RangeShare),
    ("abs_mean_update_ratio", Figure::UpdateRatio),
];
const NO_VALUES: &str = "its values are not at hand";

impl Figure {
    /// The figure that a parameter such as `max_gt` is the threshold of.
    pub fn compared_by(key: &str) -> Self {
        let name = key.rsplit_once('_').map(|(name, _)| name);
        COMPARED.iter().find(|it| Some(it.0) == name).map_or(Self::NonFinite, |it| it.1)
    }

    pub fn name(self) -> &'static str {
        COMPARED.iter().find(|it| it.1 == self).map_or("count", |it| it.0)
    }

    pub fn needs_values(self) -> bool {
        matches!(self, Self::RangeShare | Self::UpdateRatio | Self::Changed)
    }

    /// Its value for `tensor`, which an empty one has none of, or why that cannot be told.
    pub fn of(
        self,
        tensor: &ObservedTensor,
        scale: f64,
        param: impl Fn(&str) -> f64,
    ) -> Result<Option<f64>, &'static str> {
        let stats = tensor.stats.ok_or("its values cannot be read")?;
        let share = |count: u64| 100.0 * count as f64 / stats.count as f64;
        let unscaled = |value: f64| (value / scale).clamp(f64::MIN, f64::MAX);
        let figure = match self {
            _ if stats.count == 0 => return Ok(None),
            Self::NonFinite => Some((stats.nan_count + stats.inf_count()) as f64),
            Self::Changed => Some(changed(tensor, param)? as f64),
            _ if stats.nan_count > 0 => return Err("it holds NaN"),
            _ if stats.inf_count() > 0 => return Err("it holds Inf"),
            Self::AbsMean => stats.abs_mean.map(unscaled),
            Self::Max => stats.max.map(unscaled),
            Self::Min => stats.min.map(unscaled),
            Self::Mean => stats.mean.map(unscaled),
            Self::Spread => stats.max.zip(stats.min).map(|(max, min)| unscaled(max - min)),
            Self::ZeroShare => Some(share(stats.zero_count)),
            Self::RangeShare => {
                let range = param("range_start_inclusive")..=param("range_end_inclusive");
                let mut within = 0;
                let values = tensor.values.as_ref().ok_or(NO_VALUES)?;
                walk_together([values.view()], |[value]| {
                    within += u64::from(range.contains(&unscaled(value)))
                });
                Some(share(within))
            }
            Self::UpdateRatio => Some(update_ratio(tensor, param("epsilon"))?),
        };
        figure.map(Some).ok_or(NO_VALUES)
    }
}

fn changed(tensor: &ObservedTensor, param: impl Fn(&str) -> f64) -> Result<u64, &'static str> {
    let (rtol, atol, equal_nan) = (param("rtol"), param("atol"), param("equal_nan") != 0.0);
    let mut changed = 0;
    walk_together(now_and_before(tensor)?, |[now, before]| {
        let is_close = now == before
            || before.is_finite() && (now - before).abs() <= atol + rtol * before.abs();
        changed += u64::from(!(is_close || equal_nan && now.is_nan() && before.is_nan()));
    });
    Ok(changed)
}

fn update_ratio(tensor: &ObservedTensor, epsilon: f64) -> Result<f64, &'static str> {
    let (mut change, mut size, mut count) = (0.0, 0.0, 0.0);
    walk_together(now_and_before(tensor)?, |[now, before]| {
        (change, size, count) = (change + (now - before).abs(), size + before.abs(), count + 1.0);
    });
    let ratio = if change == 0.0 { 0.0 } else { change / (size + epsilon * count) };
    if ratio.is_nan() { Err("it held NaN or Inf") } else { Ok(ratio.min(f64::MAX)) }
}

fn now_and_before(tensor: &ObservedTensor) -> Result<[View<'_>; 2], &'static str> {
    let now = tensor.values.as_ref().ok_or(NO_VALUES)?;
    let before = tensor.previous.as_ref().filter(|before| before.shape == now.shape);
    Ok([now.view(), before.ok_or("its values before the step are not at hand")?.view()])
}
