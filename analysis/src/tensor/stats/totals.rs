//! Sums over part of a tensor, which merge without overflow or underflow.

use super::Stats;
use crate::tensor::decode::power_of_two;

/// The counts of some elements, and the extremes and sums of the finite ones among them.
///
/// Each element is multiplied by [`scale`](Self::scale) before it is summed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Totals {
    pub count: u64,
    pub nan_count: u64,
    pub pos_inf_count: u64,
    pub neg_inf_count: u64,
    pub zero_count: u64,
    pub min: f64,
    pub max: f64,
    pub sum: f64,
    pub abs_sum: f64,
    pub square_sum: f64,
}

impl Totals {
    pub const EMPTY: Self = Self {
        count: 0,
        nan_count: 0,
        pos_inf_count: 0,
        neg_inf_count: 0,
        zero_count: 0,
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
        sum: 0.0,
        abs_sum: 0.0,
        square_sum: 0.0,
    };

    /// The greatest finite magnitude, or 0.
    #[inline]
    pub fn peak(&self) -> f64 {
        self.max.max(-self.min).max(0.0)
    }

    /// A power of two that keeps the squares that matter in range. Only f64 data needs other than 1.
    #[inline]
    pub fn scale(&self) -> f64 {
        match self.peak() {
            peak if peak > power_of_two(400) => power_of_two(-600),
            peak if peak < power_of_two(-400) => power_of_two(600),
            _ => 1.0,
        }
    }

    /// Those of both parts together.
    #[must_use]
    #[inline]
    pub fn merge(self, other: Self) -> Self {
        let mut both = Self {
            count: self.count + other.count,
            nan_count: self.nan_count + other.nan_count,
            pos_inf_count: self.pos_inf_count + other.pos_inf_count,
            neg_inf_count: self.neg_inf_count + other.neg_inf_count,
            zero_count: self.zero_count + other.zero_count,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            ..Self::EMPTY
        };
        for part in [self, other] {
            let part = part.scaled_by(both.scale() / part.scale());
            both.sum += part.sum;
            both.abs_sum += part.abs_sum;
            both.square_sum += part.square_sum;
        }
        both
    }

    /// Corrects totals whose elements were multiplied by another `scale` than their own.
    #[must_use]
    pub fn summed_at(self, scale: f64) -> Self {
        self.scaled_by(self.scale() / scale)
    }

    #[inline]
    fn scaled_by(self, factor: f64) -> Self {
        Self {
            sum: self.sum * factor,
            abs_sum: self.abs_sum * factor,
            square_sum: self.square_sum * factor * factor,
            ..self
        }
    }

    /// Those of the same elements, each taken so many times.
    pub(super) fn repeated(self, times: u64) -> Self {
        Self {
            count: self.count * times,
            nan_count: self.nan_count * times,
            pos_inf_count: self.pos_inf_count * times,
            neg_inf_count: self.neg_inf_count * times,
            zero_count: self.zero_count * times,
            sum: self.sum * times as f64,
            abs_sum: self.abs_sum * times as f64,
            square_sum: self.square_sum * times as f64,
            ..self
        }
    }

    pub fn stats(&self) -> Stats {
        let Self { count, nan_count, pos_inf_count, neg_inf_count, zero_count, min, max, .. } =
            *self;
        let counts = Stats {
            count,
            nan_count,
            pos_inf_count,
            neg_inf_count,
            zero_count,
            ..Stats::default()
        };
        let finite = count.saturating_sub(nan_count + counts.inf_count());
        if finite == 0 {
            return counts;
        }
        let mean_of = |sum: f64| sum / finite as f64 / self.scale();
        // Rounding must not carry a mean past the extremes.
        let mean = mean_of(self.sum).max(min).min(max);
        Stats {
            min: Some(min),
            max: Some(max),
            mean: Some(mean),
            abs_mean: Some(mean_of(self.abs_sum).max(mean.abs()).min(self.peak())),
            norm: Some((self.square_sum.sqrt() / self.scale()).min(f64::MAX)),
            ..counts
        }
    }
}
