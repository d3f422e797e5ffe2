//! Figures of many steps, in few columns.

use std::ops::Range;

/// One value for each column. One that is not known is NaN.
pub type Values = Vec<f32>;

/// How steps fall into columns.
pub struct Columns {
    pub steps: Range<u64>,
    pub count: usize,
}

/// The weighted mean of each column.
pub struct Means(Vec<(f64, f64)>);

impl Columns {
    /// Those that have any of `steps`.
    pub fn of(&self, steps: Range<u64>) -> Range<usize> {
        let (first, end) = (steps.start.max(self.steps.start), steps.end.min(self.steps.end));
        let scale = self.count as f64 / (self.steps.end - self.steps.start) as f64;
        let index =
            |step: u64| (((step - self.steps.start) as f64 * scale) as usize).min(self.count - 1);
        if first < end { index(first)..index(end - 1) + 1 } else { 0..0 }
    }

    pub fn unknown(&self) -> Values {
        vec![f32::NAN; self.count]
    }
}

impl Means {
    pub fn new(columns: &Columns) -> Self {
        Self(vec![(0.0, 0.0); columns.count])
    }

    pub fn add(&mut self, columns: Range<usize>, value: f32, weight: f64) {
        for (sum, weights) in &mut self.0[columns] {
            (*sum, *weights) = (*sum + f64::from(value) * weight, *weights + weight);
        }
    }

    /// The columns that were given a NaN or an infinity.
    pub fn not_finite(&self) -> Vec<usize> {
        (0..self.0.len()).filter(|&it| !self.0[it].0.is_finite()).collect()
    }

    pub fn values(self) -> Values {
        self.0.into_iter().map(|(sum, weights)| (sum / weights) as f32).collect()
    }
}

/// A value of 0 is one that was not recorded.
pub fn raise(values: &mut [f32], to: f32) {
    values.iter_mut().filter(|_| to > 0.0).for_each(|it| *it = it.max(to));
}
