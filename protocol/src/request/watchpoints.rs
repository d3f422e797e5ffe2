//! Watchpoints as people write them: in `rules.json`, as flags, or in Python.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use dyn_prof_analysis::conditions::{self, Condition};
use serde_json::{Value, json};

use super::meaning::values::{
    Checked, as_float, flag, list, object, pattern, refuse, string, variant, whole,
};
use super::meaning::{Section, fold};
use super::report::Warnings;
use super::{MAX_STEP, RequestError};
use crate::pattern::Pattern;
use crate::watchpoint::Watchpoint;

/// Reads one watchpoint, or with `"condition": "recommended"` that set. An unknown key is an error.
pub fn parse_watchpoints(written: Value) -> Result<Vec<Watchpoint>, RequestError> {
    let mut warnings = Warnings::default();
    let watchpoints = read("watchpoint".to_owned(), written, &mut warnings)?;
    match warnings.into_lines().pop() {
        Some(message) => Err(RequestError::Key { key: "watchpoint".to_owned(), message }),
        None => Ok(watchpoints),
    }
}

/// Reads the item of a list that is at `path`. A bare name is a condition with its defaults.
pub(super) fn read(
    path: String,
    written: Value,
    warnings: &mut Warnings,
) -> Result<Vec<Watchpoint>, RequestError> {
    let written = if written.is_string() { json!({"condition": written}) } else { written };
    let keys =
        object(written).map_err(|message| RequestError::Key { key: path.clone(), message })?;
    let mut section = Section::at(path, keys);
    let name = section.take("condition", string)?.unwrap_or_default();
    let params = section.take("params", params)?.unwrap_or_default();
    let patterns = section.take("match", list(pattern))?.unwrap_or_default();
    let every = section.take("every", whole(1..=MAX_STEP))?.and_then(NonZeroU64::new);
    let on_hit = section.take("on_hit", variant)?.unwrap_or_default();

    let is_recommended = fold(&name) == "recommended";
    let chosen = if !is_recommended {
        let known = conditions::names().find(|it| fold(it) == fold(&name));
        Condition::new(known.unwrap_or(&name), params).map(|condition| vec![(condition, patterns)])
    } else if params.is_empty() && patterns.is_empty() {
        recommended()
    } else {
        Err("the recommended set has its own params and match; remove those".to_owned())
    };
    let chosen = chosen.map_err(|message| section.error("condition", message))?;
    section.finish(warnings);
    let every = every.unwrap_or(NonZeroU64::MIN);
    Ok(chosen
        .into_iter()
        .map(|(condition, patterns)| {
            let skips_expected = is_recommended && !condition.is_overflow();
            Watchpoint { condition, patterns, every, on_hit, skips_expected }
        })
        .collect())
}

fn params(value: Value) -> Checked<BTreeMap<String, f64>> {
    let read = |(key, value): (String, Value)| {
        let number = as_float(&value).or_else(|| flag(value.clone()).ok().map(f64::from));
        let number =
            number.filter(|_| !value.is_null()).ok_or_else(|| refuse(&value, "a finite number"))?;
        let known = conditions::parameters().find(|it| fold(it) == fold(&key));
        Ok((known.map_or(key, str::to_owned), number))
    };
    object(value)?.into_iter().map(read).collect()
}

/// MindInsight's set. Its bounds are where each activation has no gradient left in `f32`.
fn recommended() -> Checked<Vec<(Condition, Vec<Pattern>)>> {
    let within = |comparison, share, start: f64, end: f64| {
        vec![(comparison, share), ("range_start_inclusive", start), ("range_end_inclusive", end)]
    };
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let (few, most) = ("range_percentage_lt", "range_percentage_gt");
    let set = [
        ("tensor_overflow", vec![], None),
        ("tensor_all_zero", vec![], None),
        ("weight_initialization", vec![], Some("*weight")),
        ("weight_change_too_large", vec![("abs_mean_update_ratio_gt", 1.0)], None),
        ("gradient_vanishing", vec![("abs_mean_lt", 1e-9)], None),
        ("activation_range", within(few, 0.1, -8.8f64.tanh(), 8.8f64.tanh()), Some("Tanh")),
        ("activation_range", within(few, 0.1, sigmoid(-16.2), sigmoid(16.2)), Some("Sigmoid")),
        ("activation_range", within(most, 99.9, -1.0, 0.0), Some("ReLU")),
    ];
    let make = |(name, params, pattern): (_, Vec<(&str, f64)>, Option<&str>)| {
        let params = params.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Ok((
            Condition::new(name, params)?,
            pattern.map(|it| it.to_owned().into()).into_iter().collect(),
        ))
    };
    set.into_iter().map(make).collect()
}
