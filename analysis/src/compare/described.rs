//! What a dump says of one tensor.

use serde_json::{Map, Value as Json};

#[derive(Debug)]
pub struct Described {
    /// Without the framework's prefix: `float32`.
    pub dtype: String,
    pub shape: Json,
    pub requires_grad: Option<bool>,
    /// Of all values, so that a NaN or an infinity shows in them.
    pub figures: Figures,
    /// Of the finite values, where there are others too.
    pub finite: Option<Figures>,
    /// How many values are NaN, +Inf and -Inf.
    pub counts: Option<[u64; 3]>,
    pub zeros: Option<u64>,
    pub abs_mean: Option<f64>,
    pub checksum: Option<String>,
    /// The file with its values.
    pub file: Option<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Figures {
    pub max: Option<f64>,
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub norm: Option<f64>,
}

impl Described {
    pub fn new(mut keys: Map<String, Json>) -> Self {
        let text = |key| keys.get(key).and_then(Json::as_str);
        let count = |key| keys.get(key).and_then(Json::as_u64);
        let counts =
            || Some([count("nan_count")?, count("pos_inf_count")?, count("neg_inf_count")?]);
        Self {
            dtype: text("dtype").unwrap_or_default().trim_start_matches("torch.").to_lowercase(),
            requires_grad: keys.get("requires_grad").and_then(Json::as_bool),
            figures: Figures::new(&keys),
            finite: keys.get("finite").and_then(Json::as_object).map(Figures::new),
            counts: counts(),
            zeros: count("zero_count"),
            abs_mean: keys.get("abs_mean").and_then(Json::as_f64),
            checksum: text("md5").filter(|it| !it.is_empty()).map(str::to_owned),
            file: text("data_name").map(str::to_owned),
            shape: keys.swap_remove("shape").unwrap_or_default(),
        }
    }

    /// The number of values. A ragged dimension counts as 1.
    pub fn len(&self) -> f64 {
        self.shape.as_array().into_iter().flatten().filter_map(Json::as_f64).product()
    }

    /// Whether it holds integers or truth values, which rounding cannot touch.
    pub fn is_exact(&self) -> bool {
        self.dtype == "bool" || self.dtype.contains("int")
    }

    pub fn is_half(&self) -> bool {
        matches!(self.dtype.as_str(), "float16" | "bfloat16")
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
    fn new(keys: &Map<String, Json>) -> Self {
        let figure = |key| keys.get(key).and_then(number);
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

/// A number, a truth value, or a word such as `NaN` or `-Infinity`.
pub fn number(json: &Json) -> Option<f64> {
    match json {
        Json::Bool(truth) => Some(f64::from(*truth)),
        Json::String(word) => word.parse().ok(),
        _ => json.as_f64(),
    }
}
