//! What a dump says of one tensor.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde_json::Value as Json;

use super::json::{Members, number};

#[derive(Debug)]
pub struct Described<'a> {
    /// Without the framework's prefix: `float32`.
    pub dtype: String,
    /// A ragged dimension is `None`.
    pub shape: Vec<Option<u64>>,
    /// Whether it stands for an object that was not searched for tensors.
    pub is_object: bool,
    pub requires_grad: Option<bool>,
    /// Of all values, so that a NaN or an infinity shows in them.
    pub figures: Figures,
    /// Of the finite values, where there are others too.
    pub finite: Option<Figures>,
    /// How many values are NaN, +Inf and -Inf.
    pub counts: Option<[u64; 3]>,
    pub zeros: Option<u64>,
    pub abs_mean: Option<f64>,
    pub checksum: Option<Cow<'a, str>>,
    /// The file with its values.
    pub file: Option<Cow<'a, str>>,
    /// What its figures have been divided by, and the values in that file must be.
    pub divisor: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Figures {
    pub max: Option<f64>,
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub norm: Option<f64>,
}

impl<'a> Described<'a> {
    pub fn new(keys: &Members<'a>) -> Self {
        let counts = || {
            Some([keys.get("nan_count")?, keys.get("pos_inf_count")?, keys.get("neg_inf_count")?])
        };
        let shape = keys.get::<Vec<Json>>("shape");
        Self {
            dtype: keys
                .text("dtype")
                .unwrap_or_default()
                .trim_start_matches("torch.")
                .to_lowercase(),
            is_object: shape.is_none(),
            shape: shape.iter().flatten().map(Json::as_u64).collect(),
            requires_grad: keys.get("requires_grad"),
            figures: Figures::new(keys),
            finite: keys.get("finite").as_ref().map(Figures::new),
            counts: counts(),
            zeros: keys.get("zero_count"),
            abs_mean: keys.get("abs_mean"),
            checksum: keys.text("md5").filter(|it| !it.is_empty()),
            file: keys.text("data_name"),
            divisor: 1.0,
        }
    }

    /// Makes it stand for its floats divided by `divisor`.
    pub fn divide(&mut self, divisor: f64) {
        if self.is_exact() {
            return;
        }
        for Figures { max, min, mean, norm } in self.finite.iter_mut().chain([&mut self.figures]) {
            [max, min, mean, norm].into_iter().flatten().for_each(|it| *it /= divisor);
        }
        (self.divisor, self.checksum) = (divisor, None);
    }

    /// The number of values. A ragged dimension counts as 1.
    pub fn len(&self) -> f64 {
        self.shape.iter().flatten().map(|&it| it as f64).product()
    }

    /// `None` unless it is a vector of floats, as a bias is.
    pub fn vector_length(&self) -> Option<u64> {
        match self.shape[..] {
            [length] if !self.is_exact() => length,
            _ => None,
        }
    }

    pub fn shown_shape(&self) -> String {
        Json::from(self.shape.clone()).to_string()
    }

    /// What it has in common with its views and copies, and with hardly any other tensor.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint_times(1.0)
    }

    /// The same, of the values that the job had.
    pub fn undivided_fingerprint(&self) -> u64 {
        self.fingerprint_times(self.divisor)
    }

    fn fingerprint_times(&self, factor: f64) -> u64 {
        let Figures { max, min, norm, .. } = self.finite.unwrap_or(self.figures);
        let [max, min] = [max, min].map(|it| Some(it? * factor));
        // A sum of floats depends on their order.
        let figures = [max, min, Some(self.len()), norm.filter(|_| self.is_exact())];
        digest((figures.map(|it| it.map(f64::to_bits)), self.counts))
    }

    /// Whether it holds integers or truth values, which rounding cannot touch.
    pub fn is_exact(&self) -> bool {
        self.dtype == "bool" || self.dtype.contains("int")
    }

    /// Whether it holds floats of 16 bits or fewer.
    pub fn is_narrow(&self) -> bool {
        self.dtype.ends_with("float16") || self.dtype.starts_with("float8")
    }

    pub fn is_masked(&self) -> bool {
        self.figures.min.is_some_and(is_fill)
    }

    /// Whether it has any NaN, any +Inf and any -Inf. Without counts, a NaN hides the others.
    pub fn non_finite(&self) -> [bool; 3] {
        let Figures { max, min, .. } = self.figures;
        let shown = [
            max.is_some_and(f64::is_nan) || min.is_some_and(f64::is_nan),
            max == Some(f64::INFINITY),
            min == Some(f64::NEG_INFINITY),
        ];
        self.counts.map_or(shown, |counts| counts.map(|count| count > 0))
    }
}

impl Figures {
    fn new(keys: &Members<'_>) -> Self {
        let figure = |key| keys.raw(key).and_then(number);
        // The extremes show what is not finite. msprobe's sums also overflow on finite values.
        let sum = |key| figure(key).filter(|sum| sum.is_finite());
        // msprobe gives the value of a 0-d tensor as its norm, sign and all.
        let norm = sum("Norm").map(f64::abs);
        Self { max: figure("Max"), min: figure("Min"), mean: sum("Mean"), norm }
    }

    /// The size of the largest value, as far as the finite extremes show it.
    pub fn magnitude(&self) -> f64 {
        let extremes = [self.max, self.min].into_iter().flatten();
        extremes.filter(|it| it.is_finite()).map(f64::abs).fold(0.0, f64::max)
    }
}

/// Whether it is what masks are filled with: -Inf, or about the lowest number of a type.
pub fn is_fill(value: f64) -> bool {
    value < -3.3e38 || (-65_700.0..-65_300.0).contains(&value)
}

pub fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
