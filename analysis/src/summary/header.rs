//! What a trace says of itself at its top level.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::trace::Member;

/// Each of these slows the steps that it records.
const OPTIONS: [&str; 5] =
    ["record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules"];

#[derive(Debug, Default)]
pub struct Header {
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub options: BTreeSet<String>,
}

impl Header {
    /// What one member says.
    pub fn of(member: Member<'_>) -> Self {
        let mut header = Self::default();
        header.add(member);
        header
    }

    pub fn add(&mut self, Member { key, json, .. }: Member<'_>) {
        let value = || unquoted(serde_json::from_str(json).unwrap_or_default());
        if key == "distributedInfo" {
            let info = value();
            [self.rank, self.world_size] = ["rank", "world_size"].map(|key| whole(&info[key]));
        } else if OPTIONS.contains(&key) && (value() == true || whole(&value()) == Some(1)) {
            self.options.insert(key.to_owned());
        }
    }

    pub fn append(&mut self, mut later: Self) {
        self.rank = later.rank.or(self.rank);
        self.world_size = later.world_size.or(self.world_size);
        self.options.append(&mut later.options);
    }
}

/// `add_metadata` makes text of whatever it is given.
fn unquoted(value: Value) -> Value {
    value.as_str().map_or(Ok(value.clone()), serde_json::from_str).unwrap_or_default()
}

/// Tools that rewrite traces make `"1"` or `1.0` of a number.
fn whole(value: &Value) -> Option<u32> {
    let number = unquoted(value.clone()).as_f64()?;
    (f64::from(number as u32) == number).then_some(number as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_any_spelling_of_a_whole_number() {
        let rank_in =
            |json: &str| Header::of(Member { key: "distributedInfo", json, repaired: false }).rank;
        let rank = |json: &str| rank_in(&format!(r#"{{"rank": {json}}}"#));
        assert_eq!(["1", "1.0", "1e0", r#""1""#, r#"" 1.0""#].map(rank), [Some(1); 5]);
        assert_eq!(["-1", "1.5", "1e10", "true", "null", r#""one""#].map(rank), [None; 6]);
        assert_eq!([r#""{\"rank\": 2}""#, "[2]"].map(rank_in), [Some(2), None]);
    }
}
