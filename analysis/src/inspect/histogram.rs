//! Counts of values in bins of equal width.

use serde::{Deserialize, Serialize};

use crate::tensor::Dtype;

const BINS: usize = 16;

/// Bin `i` is from `edges[i]` up to `edges[i + 1]`, which only the last bin includes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// One more than there are bins.
    pub edges: Vec<f64>,
    pub counts: Vec<u64>,
}

impl Histogram {
    /// An empty one for values from `min` to `max`. A few integers get a bin each.
    pub(super) fn over(min: f64, max: f64, dtype: Dtype) -> Self {
        let mut edges: Vec<_> = if !dtype.is_float() && max - min < BINS as f64 {
            (0..=(max - min) as usize).map(|bin| min + bin as f64).collect()
        } else {
            // Unlike the whole range, each half of it is finite.
            let half = |bin| (max / 2.0 - min / 2.0) * (bin as f64 / BINS as f64);
            (0..BINS).map(|bin| (min + half(bin) + half(bin)).min(max)).collect()
        };
        edges.dedup();
        let counts = vec![0; edges.len()];
        edges.push(max);
        Self { edges, counts }
    }

    pub(super) fn add(&mut self, value: f64) {
        let inner = &self.edges[1..self.counts.len()];
        self.counts[inner.iter().filter(|&&edge| edge <= value).count()] += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: &[f64], dtype: Dtype) -> Histogram {
        let mut histogram = Histogram::over(values[0], values[values.len() - 1], dtype);
        values.iter().for_each(|&value| histogram.add(value));
        histogram
    }

    #[test]
    fn the_narrowest_and_the_widest_ranges_have_bins() {
        let constant = Histogram { edges: vec![3.0, 3.0], counts: vec![2] };
        assert_eq!(of(&[3.0, 3.0], Dtype::F32), constant);
        assert_eq!(of(&[0.0, 5e-324], Dtype::F64).counts, [2]);
        assert_eq!(of(&[-1.0, 1.0, 1.0], Dtype::I64).counts, [1, 0, 2]);

        let widest = of(&[f64::MIN, 1.0, f64::MAX], Dtype::F64);
        assert!(widest.edges.iter().all(|edge| edge.is_finite()) && widest.edges.is_sorted());
        assert_eq!([0, 8, 15].map(|bin| widest.counts[bin]), [1; 3]);
    }
}
