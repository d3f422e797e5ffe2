//! Readers of single values. Each takes every form with one clear meaning, and refuses the rest.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Number, Value, json};
use strum::VariantArray;

use super::fold;
use crate::pattern::Pattern;
use crate::request::report::describe;
use crate::request::text;

/// A value, or its fault and remedy. The section adds the key.
pub(crate) type Checked<T> = Result<T, String>;

/// The message for finding `value` where `wanted` belongs.
pub(crate) fn refuse(value: &Value, wanted: &str) -> String {
    format!("found {}; write {wanted}", describe(value))
}

/// True or false. Null is false, as in Python.
pub(crate) fn flag(value: Value) -> Checked<bool> {
    match (&value, as_integer(&value)) {
        (Value::Bool(flag), _) => Ok(*flag),
        (Value::Null, _) | (_, Some(0)) => Ok(false),
        (_, Some(1)) => Ok(true),
        (Value::String(word), _) if ["true", "yes", "on"].contains(&&*fold(word)) => Ok(true),
        (Value::String(word), _) if ["false", "no", "off"].contains(&&*fold(word)) => Ok(false),
        _ => Err(refuse(&value, "true or false")),
    }
}

/// A whole number within `range`.
pub(crate) fn whole<T>(range: RangeInclusive<T>) -> impl Fn(Value) -> Checked<T>
where
    T: TryFrom<i64> + PartialOrd + std::fmt::Display,
{
    move |value| {
        let number = as_integer(&value).and_then(|number| T::try_from(number).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            refuse(&value, &format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }
}

/// A finite number above zero.
pub(crate) fn positive(value: Value) -> Checked<f64> {
    let number = as_float(&value).filter(|number| *number > 0.0);
    number.ok_or_else(|| refuse(&value, "a finite number above 0"))
}

/// A finite number of zero or more.
pub(crate) fn non_negative(value: Value) -> Checked<f64> {
    let number = as_float(&value).filter(|number| *number >= 0.0);
    number.ok_or_else(|| refuse(&value, "a finite number of 0 or more"))
}

/// Any text.
pub(crate) fn string(value: Value) -> Checked<String> {
    match value {
        Value::String(text) => Ok(text),
        _ => Err(refuse(&value, "text in quotes")),
    }
}

/// A path, with its variables unfilled. A control character in one is nearly always a backslash
/// that was read as an escape.
pub(crate) fn path(value: Value) -> Checked<PathBuf> {
    match value {
        Value::String(ref path) if path.contains(char::is_control) => {
            Err(refuse(&value, "a path with forward slashes and no control characters"))
        }
        Value::String(path) if !path.trim().is_empty() => {
            crate::request::path::check(path.trim().as_ref()).map(|()| path.into())
        }
        _ => Err(refuse(&value, r#"a path, as in "out/prof""#)),
    }
}

/// Any object. Null is an empty one.
pub(crate) fn object(value: Value) -> Checked<Map<String, Value>> {
    match value {
        Value::Object(object) => Ok(object),
        Value::Null => Ok(Map::new()),
        _ => Err(refuse(&value, r#"an object, as in {"key": 1}"#)),
    }
}

/// The one of `choices` whose name in JSON is `value`, however that is spelt.
pub(crate) fn choice<T: Copy + Serialize>(choices: &[T], value: Value) -> Checked<T> {
    let name = |it: &T| json!(it).as_str().unwrap_or_default().to_owned();
    let typed = value.as_str().map(fold);
    choices.iter().copied().find(|it| Some(fold(&name(it))) == typed).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(name).collect();
        refuse(&value, &format!("one of: {}", names.join(", ")))
    })
}

pub(crate) fn variant<T: Copy + Serialize + VariantArray>(value: Value) -> Checked<T> {
    choice(T::VARIANTS, value)
}

/// A list. Null is an empty one, a lone item is a list of one, and text is split at commas.
pub(crate) fn list<T>(item: impl Fn(Value) -> Checked<T>) -> impl Fn(Value) -> Checked<Vec<T>> {
    move |value| match value {
        Value::Array(items) => items.into_iter().map(&item).collect(),
        Value::Null => Ok(Vec::new()),
        Value::String(text) => {
            let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
            parts.map(|part| item(part.into())).collect()
        }
        lone => Ok(vec![item(lone)?]),
    }
}

/// Null, or what `read` takes.
pub(crate) fn optional<T>(
    read: impl Fn(Value) -> Checked<T>,
) -> impl Fn(Value) -> Checked<Option<T>> {
    move |value| if value.is_null() { Ok(None) } else { read(value).map(Some) }
}

/// The whole number in `2`, `2.0` or `"2"`.
pub(crate) fn as_integer(value: &Value) -> Option<i64> {
    /// Above this, a float no longer tells neighbouring whole numbers apart.
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let number = as_number(value)?;
    number.as_i64().or_else(|| {
        let float = number.as_f64()?;
        (float.fract() == 0.0 && float.abs() < EXACT).then_some(float as i64)
    })
}

/// The number in `0.5` or `"5e-1"`.
pub(crate) fn as_float(value: &Value) -> Option<f64> {
    as_number(value)?.as_f64()
}

fn as_number(value: &Value) -> Option<Number> {
    match value {
        Value::Number(number) => Some(number.clone()),
        Value::String(spelt) => text::number(spelt.trim_matches(text::is_blank)),
        _ => None,
    }
}

/// A module in a `Sequential` is named by a number, which a file may hold without quotes.
pub(crate) fn pattern(value: Value) -> Checked<Pattern> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Ok(text.trim().to_owned().into()),
        Value::Number(number) if number.is_u64() => Ok(number.to_string().into()),
        _ => Err(refuse(&value, r#"a name or a glob, as in "blocks.*.attn""#)),
    }
}
