//! How much the flight recorder keeps, as `rules.json` and `DYN_PROF_RECORDER` say it.

use serde::Serialize;
use serde_json::Value;
use strum::{FromRepr, VariantArray};

use super::meaning::values::{Checked, flag, variant};

/// From the most to the least, so that of two settings the greater holds.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, FromRepr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[repr(u32)]
pub enum RecorderLevel {
    #[default]
    Full,
    /// All but stacks, so no name of a function or a file.
    Steps,
    Off,
}

impl RecorderLevel {
    /// The error says what to write.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::read(text.into())
    }

    /// Null is no setting, and any way to write true or false is on or off.
    pub(super) fn read(value: Value) -> Checked<Self> {
        match flag(value.clone()) {
            Ok(is_on) if is_on || value.is_null() => Ok(Self::Full),
            Ok(_) => Ok(Self::Off),
            Err(_) => variant(value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RecorderLevel::{self, Full, Off, Steps};
    use crate::request::parse_rules;

    #[test]
    fn a_level_is_read_as_people_write_it() {
        let levels = ["0", "OFF", "false", " Steps", "1", "full"].map(RecorderLevel::parse);
        assert_eq!(levels, [Off, Off, Off, Steps, Full, Full].map(Ok));
        let in_rules = |value| parse_rules(format!("{{'recorder': {value}}}").as_bytes());
        assert_eq!(["False", "null"].map(|it| in_rules(it).unwrap().recorder), [Off, Full]);
        let error = in_rules("'low'").unwrap_err().to_string();
        assert!(error.starts_with("recorder: ") && error.contains("full, steps, off"), "{error}");
    }
}
