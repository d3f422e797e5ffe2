//! A part of a tensor, chosen as in Python: `0:4,-1,:`.

use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::dump::Strict;
use crate::tensor::{Dtype, View};

const MOST_ELEMENTS: usize = 100_000;

/// What to take of each leading dimension. The others are taken whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice(Vec<Part>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Index(i64),
    Range(Option<i64>, Option<i64>),
}

/// The elements of a [`Slice`]. It has every dimension of its tensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    /// The index of its first element in the tensor.
    pub start: Vec<usize>,
    /// Its length in each dimension.
    pub shape: Vec<usize>,
    /// In row-major order: numbers, truth values, `"NaN"`, `"Infinity"` and `"-Infinity"`.
    pub values: Vec<Value>,
}

impl FromStr for Slice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bound = |text: &str| match text.trim() {
            "" => Some(None),
            number => number.parse().ok().map(Some),
        };
        let part = |text: &str| match text.split_once(':') {
            Some((start, end)) => Some(Part::Range(bound(start)?, bound(end)?)),
            None => bound(text)?.map(Part::Index),
        };
        let parts = text.split(',').map(part).collect::<Option<_>>();
        parts.map(Self).ok_or("give an index or START:END for each dimension, as in 0:4,0:8".into())
    }
}

impl Part {
    fn within(self, len: usize) -> Result<Range<usize>, String> {
        let signed = |at: i64| i128::from(at) + if at < 0 { len as i128 } else { 0 };
        let clamped = |at| signed(at).clamp(0, len as i128) as usize;
        match self {
            Self::Index(at) if (0..len as i128).contains(&signed(at)) => {
                Ok(clamped(at)..clamped(at) + 1)
            }
            Self::Index(at) => Err(format!("the index {at} is outside a dimension of {len}")),
            Self::Range(start, end) => Ok(start.map_or(0, clamped)..end.map_or(len, clamped)),
        }
    }
}

impl Slice {
    /// Reads its elements of `view`, and no others.
    pub fn of(&self, view: &View<'_>) -> Result<Excerpt, String> {
        let whole = view.shape();
        let misfit = |why| format!("{why}; choose a slice within the shape {whole:?}");
        // `:` shows a scalar too.
        if self.0.iter().skip(whole.len()).any(|part| *part != Part::Range(None, None)) {
            return Err(misfit(format!("the slice has {} dimensions", self.0.len())));
        }
        let part = |axis| self.0.get(axis).copied().unwrap_or(Part::Range(None, None));
        let ranges = whole.iter().enumerate().map(|(axis, &len)| part(axis).within(len));
        let ranges = ranges.collect::<Result<Vec<_>, _>>().map_err(misfit)?;
        let shape: Vec<_> = ranges.iter().map(Range::len).collect();
        let count = shape.iter().fold(1, |count: usize, &len| count.saturating_mul(len));
        if count > MOST_ELEMENTS {
            return Err(format!(
                "the slice has {count} elements; choose at most {MOST_ELEMENTS}, or use --save"
            ));
        }
        let start = ranges.iter().map(|range| range.start).collect();
        let mut excerpt = Excerpt { start, shape, values: Vec::with_capacity(count) };
        let mut row = vec![0.0; excerpt.row_len().min(count)];
        while excerpt.values.len() < count {
            let index = excerpt.index_of(excerpt.values.len());
            let first = index.iter().zip(whole).fold(0, |first, (at, len)| first * len + at);
            view.values_from(first).fill(&mut row);
            excerpt.values.extend(row.iter().map(|&value| to_json(value, view.dtype())));
        }
        Ok(excerpt)
    }
}

impl Excerpt {
    /// Its length in the last dimension.
    pub fn row_len(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The index in the tensor of `values[position]`.
    pub fn index_of(&self, mut position: usize) -> Vec<usize> {
        let mut index = self.start.clone();
        for (at, &len) in index.iter_mut().zip(&self.shape).rev() {
            *at += position % len.max(1);
            position /= len.max(1);
        }
        index
    }
}

fn to_json(value: f64, dtype: Dtype) -> Value {
    match value {
        _ if dtype.is_float() || !value.is_finite() => json!(Strict(value)),
        _ if dtype == Dtype::Bool => (value != 0.0).into(),
        ..0.0 => (value as i64).into(),
        _ => (value as u64).into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cut(text: &str, shape: &[usize], strides: &[usize]) -> Result<Value, String> {
        let bytes: Vec<u8> = (0..24).collect();
        let view = View::new(&bytes, Dtype::U8, shape, strides).unwrap();
        Ok(text.parse::<Slice>()?.of(&view)?.values.into())
    }

    #[test]
    fn it_takes_what_python_would_with_any_strides() {
        let dense = |text| cut(text, &[2, 3, 4], &[12, 4, 1]).unwrap();
        assert_eq!(dense("1, 1:, -2:99"), json!([18, 19, 22, 23]));
        assert_eq!(dense("-1,-3"), json!([12, 13, 14, 15]));
        assert_eq!(dense(":,2:1"), json!([]));
        assert_eq!(cut("1:3,:2", &[4, 6], &[1, 4]), Ok(json!([1, 5, 2, 6])));
        assert_eq!(cut(":", &[], &[]), Ok(json!([0])));
    }

    #[test]
    fn what_does_not_fit_or_is_too_much_is_refused() {
        for text in ["", "a", "0:4:2", "0,", "2", "-3", "0,0,0", "99999999999999999999"] {
            assert!(cut(text, &[2, 3], &[3, 1]).is_err(), "{text}");
        }
        assert!(cut(":100000", &[1 << 40], &[0]).is_ok());
        assert!(cut(":100001", &[1 << 40], &[0]).unwrap_err().contains("--save"));
    }
}
