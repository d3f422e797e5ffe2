//! `rules.json`: standing rules, which hold from `init` on.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};

use super::meaning::Section;
use super::meaning::values::{
    Checked, list, non_negative, object, optional, positive, refuse, string, whole,
};
use super::recorder::RecorderLevel;
use super::report::Warnings;
use super::{MAX_STEP, ParsedRequest, Request, RequestError, Start, keys, text, watchpoints};
use crate::watchpoint::{MAX_WATCHPOINTS, Watchpoint};

/// As many as the monitor's record has room to count.
const MAX_TRIGGERS: usize = 16;
const MAX_NAME_BYTES: usize = 100;

/// A valid `rules.json`, with its lists in the file's order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rules {
    pub triggers: Vec<Trigger>,
    pub watchpoints: Vec<Watchpoint>,
    pub recorder: RecorderLevel,
    pub warnings: Vec<String>,
}

/// Something that the job does by itself.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Trigger {
    /// What receipts call it.
    pub name: String,
    #[serde(flatten)]
    pub condition: Condition,
    /// The least time between two firings.
    pub cooldown_seconds: f64,
    /// How often it may fire.
    pub max_captures: u32,
    pub request: Request,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// `count` steps in a row each took `factor` times the recent median.
    SlowStep {
        /// Above 1.
        factor: f64,
        /// At least 1.
        count: usize,
    },
    /// A multiple of this step comes.
    EverySteps(u64),
    /// A step has lasted this long. It saves the stacks, and captures nothing.
    StallSeconds(f64),
}

impl Trigger {
    pub fn cooldown(&self) -> Duration {
        Duration::try_from_secs_f64(self.cooldown_seconds).unwrap_or(Duration::MAX)
    }

    /// A number that is the same on every host, and changes when the trigger is edited.
    pub fn key(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(self).unwrap_or_default())
    }
}

/// Whether `bytes` have a key that only rules have.
pub fn holds_rules(bytes: &[u8]) -> bool {
    text::read(bytes)
        .map(Section::new)
        .is_ok_and(|file| ["triggers", "watchpoints", "recorder"].iter().any(|key| file.has(key)))
}

pub fn parse_rules(bytes: &[u8]) -> Result<Rules, RequestError> {
    let mut file = Section::new(text::read(bytes)?);
    file.take("format", keys::format)?;
    let objects = file.take("triggers", list(object))?.unwrap_or_default();
    if objects.len() > MAX_TRIGGERS {
        return Err(file.error("triggers", format!("has more than {MAX_TRIGGERS}; remove some")));
    }
    let mut warnings = Warnings::default();
    let triggers = objects.into_iter().enumerate().map(|(index, object)| {
        trigger(Section::at(format!("triggers[{index}]"), object), &mut warnings)
    });
    let mut triggers: Vec<_> = triggers.collect::<Result<_, _>>()?;
    // Receipts and other hosts know a trigger by its name.
    for index in 0..triggers.len() {
        if triggers[..index].iter().any(|earlier| earlier.name == triggers[index].name) {
            triggers[index].name += &format!("[{index}]");
        }
    }
    let mut watchpoints = Vec::new();
    for (index, written) in file.take("watchpoints", list(Ok))?.into_iter().flatten().enumerate() {
        watchpoints.extend(watchpoints::read(
            format!("watchpoints[{index}]"),
            written,
            &mut warnings,
        )?);
        if watchpoints.len() > MAX_WATCHPOINTS {
            return Err(
                file.error("watchpoints", format!("has more than {MAX_WATCHPOINTS}; remove some"))
            );
        }
    }
    let recorder = file.take("recorder", RecorderLevel::read)?.unwrap_or_default();
    file.finish(&mut warnings);
    Ok(Rules { triggers, watchpoints, recorder, warnings: warnings.into_lines() })
}

fn trigger(mut section: Section, warnings: &mut Warnings) -> Result<Trigger, RequestError> {
    let (kind, condition) = condition(&mut section)?;
    let request = section.take("request", object)?;
    if request.is_some() && matches!(condition, Condition::StallSeconds(_)) {
        return Err(
            section.error("request", "stall_seconds saves stacks, not a capture; remove it")
        );
    }
    let parsed = held_request(&section, request.unwrap_or_default())?;
    for warning in parsed.warnings {
        warnings.add(|| section.error("request", warning).to_string());
    }
    let is_periodic = matches!(condition, Condition::EverySteps(_));
    let trigger = Trigger {
        name: section.take("name", name)?.flatten().unwrap_or(kind.to_owned()),
        cooldown_seconds: section
            .take("cooldown_seconds", non_negative)?
            .unwrap_or(if is_periodic { 0.0 } else { 300.0 }),
        max_captures: section.take("max_captures", whole(1..=u32::MAX))?.unwrap_or(10),
        request: parsed.request,
        condition,
    };
    section.finish(warnings);
    Ok(trigger)
}

fn condition(section: &mut Section) -> Result<(&'static str, Condition), RequestError> {
    const KINDS: [&str; 3] = ["slow_step", "every_steps", "stall_seconds"];
    let given: Vec<_> = KINDS.into_iter().filter(|kind| section.has(kind)).collect();
    let [kind] = given[..] else {
        let remedy = format!(
            "a trigger needs exactly one of {}; triggers is a list of them",
            KINDS.join(", ")
        );
        return Err(section.error(given.get(1).unwrap_or(&KINDS[0]), remedy));
    };
    let slow_step = section.nested("slow_step", |slow| {
        let factor = slow.take("factor", above_one)?.unwrap_or(3.0);
        let count: u32 = slow.take("count", whole(1..=100))?.unwrap_or(3);
        Ok(Condition::SlowStep { factor, count: count as usize })
    })?;
    let every = section.take("every_steps", whole(1..=MAX_STEP))?.map(Condition::EverySteps);
    let stall = section.take("stall_seconds", positive)?.map(Condition::StallSeconds);
    Ok((kind, every.or(stall).unwrap_or(slow_step)))
}

fn held_request(
    section: &Section,
    mut request: Map<String, Value>,
) -> Result<ParsedRequest, RequestError> {
    if Section::new(request.clone()).take("start_step", whole(-1..=-1i64)).is_err() {
        return Err(section.error("request.start_step", "is for the trigger to choose; remove it"));
    }
    request.insert("start_step".to_owned(), serde_json::json!(Start::Soon));
    keys::read(request, Warnings::default()).map_err(|error| match error {
        RequestError::Key { key, message } => section.error(&format!("request.{key}"), message),
        other => other,
    })
}

fn above_one(value: Value) -> Checked<f64> {
    positive(value.clone())
        .ok()
        .filter(|&it| it > 1.0)
        .ok_or_else(|| refuse(&value, "a number above 1"))
}

/// Null and blank text are no name.
fn name(value: Value) -> Checked<Option<String>> {
    match optional(string)(value.clone()) {
        Ok(None) => Ok(None),
        Ok(Some(name)) if name.len() <= MAX_NAME_BYTES => {
            Ok(Some(name.trim().to_owned()).filter(|it| !it.is_empty()))
        }
        _ => Err(refuse(&value, "a short name")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_read_as_people_write_them() {
        let text = "{'Triggers': [{'slow step': {'factor': '2.5'}, 'request': {'active': 4, 'with_stak': True}}, # two\n {'every_steps': 500, 'name': 'hourly', 'max_captures': 2},]}";
        let Rules { triggers, warnings, .. } = parse_rules(text.as_bytes()).unwrap();
        assert_eq!(triggers[0].condition, Condition::SlowStep { factor: 2.5, count: 3 });
        assert_eq!((triggers[0].name.as_str(), triggers[0].request.active), ("slow_step", 4));
        assert_eq!(
            (triggers[1].condition, triggers[1].max_captures),
            (Condition::EverySteps(500), 2)
        );
        assert!(
            matches!(&warnings[..], [it] if it.starts_with("triggers[0].request") && it.contains("with_stack"))
        );
    }

    #[test]
    fn no_two_triggers_have_one_name() {
        let rules = parse_rules(
            br#"{"triggers": [{"every_steps": 5, "name": null}, {"every_steps": 7, "name": " "}]}"#,
        )
        .unwrap();
        let names: Vec<_> = rules.triggers.iter().map(|it| it.name.as_str()).collect();
        assert_eq!(names, ["every_steps", "every_steps[1]"]);
    }

    #[test]
    fn an_error_names_its_key() {
        for (trigger, key) in [
            ("{}", "slow_step"),
            (r#"{"every_steps": 5, "stall_seconds": 5}"#, "stall_seconds"),
            (r#"{"every_steps": 0}"#, "every_steps"),
            (r#"{"slow_step": {"factor": 1}}"#, "slow_step.factor"),
            (r#"{"every_steps": 5, "request": {"active": 0}}"#, "request.active"),
            (r#"{"every_steps": 5, "request": {"start_step": 9}}"#, "request.start_step"),
            (r#"{"stall_seconds": 5, "request": {}}"#, "request"),
        ] {
            let error =
                parse_rules(format!(r#"{{"triggers": [{trigger}]}}"#).as_bytes()).unwrap_err();
            assert!(error.to_string().starts_with(&format!("triggers[0].{key}: ")), "{error}");
        }
    }
}
