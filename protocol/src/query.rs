//! Questions that the command asks of ranks, and their answers.

use dyn_prof_analysis::history::History;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::id::{Id, Token};
use crate::watchpoint::WatchQuery;

/// What a rank is asked. It is data alone: nothing in it is evaluated, or names a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// Show the models, or one tensor.
    Inspect(Inspection),
    /// Edit, list or try the watchpoints.
    Watch(WatchQuery),
    /// Give the whole host's history. Of each host that is asked, one rank answers.
    History {
        /// Whether the asker may learn the job's names and values.
        #[serde(rename = "with_numbers")]
        is_trusted: bool,
    },
}

/// What `dyn-prof inspect` wants to see.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    /// A tensor, or a module whose contents to list. Empty lists everything.
    pub name: String,
    /// The elements to show, as in `0:4,0:8`.
    pub slice: Option<String>,
    /// Leave the whole tensor beside the reply, in a file with this extension.
    pub save_as: Option<String>,
    /// How long the asker waits for the step to end.
    #[serde(rename = "patience_ms")]
    pub timeout_ms: u64,
}

/// The answer to [`Query::History`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostHistory {
    #[serde(with = "in_base64")]
    pub history: History,
    /// What could not be read, and why.
    pub faults: Vec<String>,
}

/// As JSON of its own, a history would be many times as large.
mod in_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::History;

    pub fn serialize<S: Serializer>(history: &History, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(history.to_bytes()))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<History, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(from)?).map_err(Error::custom)?;
        History::from_bytes(&bytes).ok_or(Error::custom("it is not a history"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    #[serde(flatten)]
    pub label: Label,
    pub result: Result<Value, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub format: u32,
    pub id: Id,
    pub rank: u32,
    pub token: Token,
}
