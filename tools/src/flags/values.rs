//! Readers of flags' values. An error is the remedy; the parser adds the flag and the value.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use dyn_prof_protocol::text::range;
use jiff::SignedDuration;
use serde_json::{Map, Value};

type Parsed<T> = Result<T, String>;

/// Keeps a slip of the finger from filling memory.
const MAX_RANKS: usize = 1 << 16;

/// A time with its unit.
pub fn time(text: &str) -> Parsed<Duration> {
    let time = text.parse::<SignedDuration>().ok().and_then(|time| Duration::try_from(time).ok());
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| "write a time above zero with its unit, such as 500ms, 2s or 5m".into())
}

/// A time, where a bare number is seconds, as it is for `timeout(1)`.
pub fn timeout(text: &str) -> Parsed<Duration> {
    time(text).or_else(|_| time(&format!("{text}s")))
}

/// A start step that is not off.
pub fn start_step(text: &str) -> Parsed<i64> {
    match text.parse() {
        Ok(step @ (-1 | 1..)) => Ok(step),
        Ok(0) => Err("0 means off; write -1 to start now, or a later step".into()),
        _ => Err("write -1 to start now, or a step number".into()),
    }
}

/// Ranks and ranges of them, such as `0,2,8-11`.
pub fn ranks(text: &str) -> Parsed<Vec<u32>> {
    let ranges: Option<Vec<_>> = text.split(',').map(|it| range(it, whole::<u32>)).collect();
    let ranges = ranges.ok_or("write ranks and rising ranges, such as 0,2 or 0-3")?;
    let ranks: Vec<_> = ranges.into_iter().flatten().take(MAX_RANKS + 1).collect();
    if ranks.len() > MAX_RANKS {
        return Err(format!("list at most {MAX_RANKS} ranks, or leave the flag out for all"));
    }
    Ok(ranks)
}

/// A step or a range of them, such as `120-122`.
pub fn steps(text: &str) -> Parsed<RangeInclusive<u64>> {
    Ok(range(text, whole).ok_or("write a step or a rising range, such as 120 or 120-122")?)
}

/// A percentage with its sign, as a share. Without the sign, 5 and 0.05 could each mean either.
pub fn percentage(text: &str) -> Parsed<f64> {
    let percent = text.trim().strip_suffix('%').and_then(whole::<f64>);
    let percent = percent.filter(|it| it.is_finite() && *it >= 0.0);
    Ok(percent.ok_or("write a percentage with its sign, such as 5% or 2.5%")? / 100.0)
}

fn whole<T: FromStr>(text: &str) -> Option<T> {
    text.trim().parse().ok()
}

/// A JSON object.
pub fn object(text: &str) -> Parsed<Map<String, Value>> {
    serde_json::from_str(text)
        .map_err(|error| format!(r#"{error}; write a JSON object, such as '{{"key": 1}}'"#))
}

/// `KEY=VALUE`, whose value is text, or a JSON object.
pub fn entries(text: &str) -> Parsed<Map<String, Value>> {
    match text.split_once('=') {
        _ if text.trim_start().starts_with('{') => object(text),
        Some((key, value)) if !key.is_empty() => Ok(Map::from_iter([(key.into(), value.into())])),
        _ => Err(r#"write KEY=VALUE, or a JSON object such as '{"key": 1}'"#.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_time_needs_a_unit_unless_it_is_a_timeout() {
        for (text, ms) in [("250ms", 250), ("1.5s", 1500), ("5m", 300_000), ("1h30m", 5_400_000)] {
            assert_eq!(time(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["", "30", "0s", "-2s", "soon", "1e99s"] {
            assert!(time(text).is_err(), "{text}");
        }
        assert_eq!(timeout("30"), Ok(Duration::from_secs(30)));
        assert_eq!(timeout("2m"), Ok(Duration::from_secs(120)));
    }

    #[test]
    fn ranks_come_alone_or_in_ranges() {
        assert_eq!(ranks("0, 2,8-10"), Ok(vec![0, 2, 8, 9, 10]));
        for text in ["", "0,", "-1", "3-1", "1-2-3", "all", "0-4000000000"] {
            assert!(ranks(text).is_err(), "{text}");
        }
    }

    #[test]
    fn entries_are_a_pair_or_an_object() {
        assert_eq!(Value::from(entries("lr=a=1").unwrap()), json!({"lr": "a=1"}));
        assert_eq!(Value::from(entries(r#" {"a=b": 1}"#).unwrap()), json!({"a=b": 1}));
        for text in ["lr", "=1", "{lr=1}", "[1]"] {
            assert!(entries(text).is_err(), "{text}");
        }
    }
}
