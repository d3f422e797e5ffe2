//! How far apart two numbers may be, and still count as the same but for rounding.

use std::str::FromStr;

/// Relative to the size of a tensor's values. Half types get about four roundings. The wide types
/// get more, since their errors add up over long sums and many layers.
const DEFAULTS: [(&str, f64); 5] =
    [("float64", 1e-9), ("float32", 1e-4), ("float16", 4e-3), ("bfloat16", 3e-2), ("float8", 0.25)];

/// A relative tolerance that the user chose, written `1e-3` or `bfloat16=0.05`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tolerance {
    dtype: Option<&'static str>,
    relative: f64,
}

impl Tolerance {
    /// The last that is given for `dtype` itself, else the last that is given for all.
    pub(super) fn chosen(given: &[Self], dtype: &str) -> Option<f64> {
        let last = |dtype| given.iter().rfind(|it| it.dtype == dtype).map(|it| it.relative);
        last(Some(family(dtype).0)).or_else(|| last(None))
    }

    pub(super) fn usual(dtype: &str) -> f64 {
        family(dtype).1
    }

    /// Reads a tolerance's number, be it relative or absolute.
    pub fn amount(text: &str) -> Result<f64, String> {
        let amount = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
        amount.ok_or_else(|| "write a number that is not negative, such as 1e-3".into())
    }
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((dtype, amount)) = text.split_once('=') else {
            return Ok(Self { dtype: None, relative: Self::amount(text)? });
        };
        let names = DEFAULTS.map(|(name, _)| name);
        let known = names.into_iter().find(|name| *name == dtype.trim_start_matches("torch."));
        let dtype =
            known.ok_or_else(|| format!("the dtype must be one of {}", names.join(", ")))?;
        Ok(Self { dtype: Some(dtype), relative: Self::amount(amount)? })
    }
}

fn family(dtype: &str) -> (&'static str, f64) {
    let real = match dtype {
        "complex128" => "float64",
        "complex32" => "float16",
        other => other,
    };
    DEFAULTS.into_iter().find(|(name, _)| real.starts_with(name)).unwrap_or(DEFAULTS[1])
}

/// A tolerance, as it applies to one pair of tensors.
#[derive(Debug, Clone, Copy, Default)]
pub struct Allowance {
    /// For the norm and the mean, and for single values unless there is `scatter`.
    pub relative: f64,
    /// For the typical error of a value, once the runs are noisy.
    pub scatter: Option<f64>,
    /// For the largest error of a value, and so for the extremes.
    pub outlier: f64,
    /// A gap in one value that is as good as none.
    pub absolute: f64,
    /// Values count as at least this large.
    pub least_scale: f64,
}

impl Allowance {
    /// `gap` as a share of `scale`.
    pub fn error(&self, gap: f64, scale: f64) -> f64 {
        if gap <= self.absolute { 0.0 } else { gap / scale.max(self.least_scale) }
    }
}
