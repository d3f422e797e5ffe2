//! How far apart two values are, in numbers and in words.

use std::fmt::Display;

use super::Mode;
use crate::tensor::distance::Distance;

#[derive(Debug, Default)]
pub struct Gap {
    /// Relative to their size. Infinite for what has no degrees, such as a shape.
    pub error: f64,
    /// The error that would have been allowed.
    pub allowed: Option<f64>,
    /// What differs, if that is more than is allowed.
    pub difference: Option<String>,
}

/// What was found of one value, and how.
#[derive(Debug, Default)]
pub struct Agreement {
    /// `None` if the dumps do not show enough.
    pub gap: Option<Gap>,
    pub mode: Option<Mode>,
    pub distance: Option<Distance>,
    /// Why its files were of no use.
    pub unreadable: Option<String>,
    /// Whether a difference is in how the call was made, and so is none if the results agree.
    pub is_formal: bool,
    /// Whether rounding decided it, so that it cannot be compared.
    pub is_undecided: bool,
}

impl Gap {
    pub fn new(error: f64, allowed: f64, what: impl FnOnce() -> String) -> Self {
        let difference = (error > allowed || error.is_infinite()).then(|| match error {
            _ if error.is_infinite() || allowed < 1e-8 => what(),
            _ => format!("{} ({} apart; {} is allowed)", what(), percent(error), percent(allowed)),
        });
        Self { error, allowed: Some(allowed).filter(|it| it.is_finite()), difference }
    }

    pub fn total(difference: String) -> Self {
        Self { error: f64::INFINITY, allowed: None, difference: Some(difference) }
    }

    /// The widest that is a difference, else the widest.
    pub fn widest(gaps: impl IntoIterator<Item = Self>) -> Option<Self> {
        // The bits of numbers that are not negative sort as the numbers do.
        gaps.into_iter().max_by_key(|gap| (gap.difference.is_some(), gap.error.to_bits()))
    }

    pub fn unless_equal<T: PartialEq + Display>(name: &str, a: T, b: T) -> Option<Self> {
        (a != b).then(|| Self::total(format!("{name} is {}", against(a, b))))
    }
}

impl Agreement {
    pub fn difference(&self) -> Option<&str> {
        self.gap.as_ref()?.difference.as_deref()
    }

    /// The typical error of one value, as far as that is known.
    pub fn scatter(&self) -> f64 {
        match (self.distance, &self.gap) {
            (Some(it), Some(gap)) if it.rms > 0.0 && gap.error.is_finite() => {
                gap.error.min(it.rms_error / it.rms)
            }
            (_, gap) => gap.as_ref().map_or(0.0, |gap| gap.error),
        }
    }
}

impl From<Gap> for Agreement {
    fn from(gap: Gap) -> Self {
        Self { gap: Some(gap), ..Self::default() }
    }
}

pub fn against(a: impl Display, b: impl Display) -> String {
    format!("{a} in A and {b} in B")
}

/// `number` to seven digits.
pub fn brief(number: f64) -> String {
    rounded(number, 7)
}

fn percent(share: f64) -> String {
    rounded(share * 100.0, 2) + "%"
}

fn rounded(number: f64, digits: usize) -> String {
    let rounded: f64 = format!("{number:.*e}", digits - 1).parse().unwrap_or(number);
    format!("{rounded:?}").trim_end_matches(".0").to_owned()
}
