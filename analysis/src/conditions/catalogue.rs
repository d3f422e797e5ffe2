//! The conditions that there are, and the parameters of each.

use std::collections::BTreeMap;

use super::Moment::{self, Gradient, Output, Update, Weight};

/// A parameter, with its default if it has one.
type Param = (&'static str, Option<f64>);

#[derive(Debug, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub moment: Moment,
    /// A watchpoint takes exactly one of these.
    comparisons: &'static [Param],
    settings: &'static [Param],
}

const TOO_LARGE: &[Param] =
    &[("abs_mean_gt", None), ("max_gt", None), ("min_gt", None), ("mean_gt", None)];
const TOO_SMALL: &[Param] =
    &[("abs_mean_lt", None), ("max_lt", None), ("min_lt", None), ("mean_lt", None)];
const ALL_ZERO: Param = ("zero_percentage_ge", Some(100.0));
const RANGE: &[Param] = &[
    ("range_percentage_lt", None),
    ("range_percentage_gt", None),
    ("max_min_lt", None),
    ("max_min_gt", None),
];
const BOUNDS: &[Param] = &[("range_start_inclusive", None), ("range_end_inclusive", None)];
const EPSILON: &[Param] = &[("epsilon", Some(1e-9))];
const CLOSENESS: &[Param] = &[("rtol", Some(1e-5)), ("atol", Some(1e-8)), ("equal_nan", Some(0.0))];

const fn kind(
    name: &'static str,
    moment: Moment,
    comparisons: &'static [Param],
    settings: &'static [Param],
) -> Kind {
    Kind { name, moment, comparisons, settings }
}

static KINDS: [Kind; 16] = [
    kind("tensor_overflow", Output, &[], &[]),
    kind("tensor_too_large", Output, TOO_LARGE, &[]),
    kind("tensor_too_small", Output, TOO_SMALL, &[]),
    kind("tensor_all_zero", Output, &[ALL_ZERO], &[]),
    kind("tensor_range", Output, RANGE, BOUNDS),
    kind("activation_range", Output, RANGE, BOUNDS),
    kind("weight_overflow", Weight, &[], &[]),
    kind("weight_too_large", Weight, TOO_LARGE, &[]),
    kind("weight_too_small", Weight, TOO_SMALL, &[]),
    kind("weight_initialization", Weight, &[ALL_ZERO, ("max_gt", None), ("min_lt", None)], &[]),
    kind("weight_change_too_large", Update, &[("abs_mean_update_ratio_gt", Some(0.1))], EPSILON),
    kind("weight_change_too_small", Update, &[("abs_mean_update_ratio_lt", Some(1e-4))], EPSILON),
    kind("weight_not_changed", Update, &[], CLOSENESS),
    kind("gradient_exploding", Gradient, &[], &[]),
    kind("gradient_too_large", Gradient, TOO_LARGE, &[]),
    kind("gradient_vanishing", Gradient, TOO_SMALL, &[]),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.name)
}

/// The names of all their parameters, some more than once.
pub fn parameters() -> impl Iterator<Item = &'static str> {
    KINDS.iter().flat_map(|kind| kind.comparisons.iter().chain(kind.settings)).map(|it| it.0)
}

pub fn find(name: &str) -> Result<&'static Kind, String> {
    KINDS.iter().find(|kind| kind.name == name).ok_or_else(|| match name {
        "operator_overflow" => {
            "operator_overflow needs Ascend hardware; use tensor_overflow".into()
        }
        _ => format!("there is no such condition; use one of: {}", listed(names())),
    })
}

impl Kind {
    /// Checks `params` and adds the defaults. Returns the one that is the threshold.
    pub fn complete(
        &self,
        params: &mut BTreeMap<String, f64>,
    ) -> Result<Option<&'static str>, String> {
        params.iter().try_for_each(|(key, value)| self.check(key, *value))?;
        let given: Vec<_> =
            self.comparisons.iter().filter(|it| params.contains_key(it.0)).collect();
        let comparison = match (&given[..], self.comparisons.first()) {
            ([only], _) => Some(*only),
            ([], None) => None,
            ([], Some(usual @ (_, Some(_)))) => Some(usual),
            _ => {
                let keys = listed(self.comparisons.iter().map(|it| it.0));
                return Err(format!("{} takes exactly one of the parameters {keys}", self.name));
            }
        };
        for (key, default) in comparison.into_iter().chain(self.settings) {
            if let Some(default) = default {
                params.entry((*key).to_owned()).or_insert(*default);
            }
        }
        let comparison = comparison.map(|it| it.0);
        if let Some(key) = comparison.filter(|key| key.starts_with("range_")) {
            let [start, end] = [0, 1].map(|index| params.get(BOUNDS[index].0));
            if start.zip(end).is_none_or(|(start, end)| start > end) {
                return Err(format!(
                    "{key} needs {}, in that order of size",
                    listed(BOUNDS.iter().map(|it| it.0))
                ));
            }
        }
        Ok(comparison)
    }

    fn check(&self, key: &str, value: f64) -> Result<(), String> {
        let known = || self.comparisons.iter().chain(self.settings).map(|it| it.0);
        let (range, wanted) = match key {
            _ if known().next().is_none() => {
                return Err(format!("{} takes no parameters", self.name));
            }
            _ if !known().any(|it| it == key) => {
                return Err(format!(
                    "{} has no {key:.40?}; it takes {}",
                    self.name,
                    listed(known())
                ));
            }
            _ if key.contains("percentage") => (0.0..=100.0, "a percentage from 0 to 100"),
            "rtol" | "atol" | "epsilon" => (0.0..=f64::MAX, "a number of 0 or more"),
            _ => (f64::MIN..=f64::MAX, "a finite number"),
        };
        if range.contains(&value) {
            Ok(())
        } else {
            Err(format!("{key} is {value}; write {wanted}"))
        }
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.collect::<Vec<_>>().join(", ")
}
