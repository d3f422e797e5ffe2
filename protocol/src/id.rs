//! The names of requests, of processes and of messages.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A request's id, such as `20260314-091500-123-5f3a9c1e`: the time in UTC, then a hash.
///
/// It sorts by time, and is always safe as a file name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(String);

#[derive(Debug, thiserror::Error)]
#[error("not a capture id; ids look like 20260314-091500-123-5f3a9c1e")]
pub struct NotAnId;

/// Names one process for as long as it is in a job. Unlike a pid, it is never used again.
pub type Token = u64;

/// A message's number. It wraps around.
pub type Ticket = u32;

impl Id {
    /// The id of a request that is made now.
    pub fn fresh() -> Self {
        Self::new(Timestamp::now(), dyn_prof_os::host::unique())
    }

    /// The id of a save, which every host works out alike.
    pub fn of_save(saved_ns: i64, digest: u64) -> Self {
        let time = Timestamp::from_nanosecond(saved_ns.max(0).into()).unwrap_or_default();
        Self::new(time, xxh3_64_with_seed(&saved_ns.to_le_bytes(), digest))
    }

    fn new(time: Timestamp, hash: u64) -> Self {
        let (second, milli) = (time.strftime("%Y%m%d-%H%M%S"), time.subsec_millisecond());
        Self(format!("{second}-{milli:03}-{:08x}", hash as u32))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A number that stands for the id in shared memory.
    pub fn key(&self) -> u64 {
        xxh3_64(self.0.as_bytes())
    }
}

impl TryFrom<String> for Id {
    type Error = NotAnId;

    fn try_from(text: String) -> Result<Self, NotAnId> {
        const SHAPE: &[u8] = b"00000000-000000-000-ffffffff";
        let fits = |(byte, shape): (u8, &u8)| match shape {
            b'0' => byte.is_ascii_digit(),
            b'f' => byte.is_ascii_hexdigit(),
            _ => byte == *shape,
        };
        let valid = text.len() == SHAPE.len() && text.bytes().zip(SHAPE).all(fits);
        if valid { Ok(Self(text)) } else { Err(NotAnId) }
    }
}

impl FromStr for Id {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: i64 = 1_773_479_700_123_456_789;

    #[test]
    fn a_save_has_one_id_that_follows_its_time_and_content() {
        let id = Id::of_save(SAVED, 7);
        assert!(id.as_str().starts_with("20260314-091500-123-"), "{id}");
        assert_eq!(id, Id::of_save(SAVED, 7));
        assert_ne!(id, Id::of_save(SAVED, 8));
        assert_ne!(id, Id::of_save(SAVED + 1, 7));
        assert!(id < Id::of_save(SAVED + 1_000_000, 0));
    }

    #[test]
    fn only_ids_are_read_as_ids() {
        for id in [Id::fresh(), Id::of_save(i64::MIN, 0), Id::of_save(i64::MAX, 0)] {
            assert_eq!(id.as_str().parse::<Id>().unwrap(), id);
        }
        for text in ["", "..", "20260314-091500-123-/../../x"] {
            assert!(text.parse::<Id>().is_err(), "{text}");
        }
    }
}
