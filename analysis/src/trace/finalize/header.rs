//! The top-level members of a finalized trace.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Additions;
use crate::trace::json::{self, quote};
use crate::trace::{FORMAT, Member};

const BASE_TIME: &str = "baseTimeNanoseconds";

/// The most memory that the raw trace's members may take.
const MAX_BYTES: usize = 32 << 20;
/// About what a map entry takes beyond its text.
const ENTRY_BYTES: usize = 128;

/// Keys that mean something to readers, even in a trace that lacks them.
const RESERVED_KEYS: &[&str] = &[
    BASE_TIME,
    "controllerTraceDataKey",
    "deviceProperties",
    "displayTimeUnit",
    "distributedInfo",
    "powerTraceAsString",
    "samples",
    "schemaVersion",
    "stackFrames",
    "systemTraceEvents",
    "traceEvents",
];

/// Members, as JSON text by key.
#[derive(Default)]
pub struct Header {
    members: BTreeMap<String, String>,
    bytes: usize,
}

impl Header {
    pub fn with_base_time(base_ns: u64) -> Self {
        Self { members: [(BASE_TIME.to_owned(), base_ns.to_string())].into(), bytes: 0 }
    }

    /// Takes a member of the raw trace, if it can. Of repeated keys the last counts, as in parsers.
    pub fn keep(&mut self, member: Member<'_>) -> bool {
        let bytes = self.bytes + member.key.len() + member.json.len() + ENTRY_BYTES;
        let can_keep =
            member.key != "traceEvents" && (bytes <= MAX_BYTES || member.key == BASE_TIME);
        if can_keep {
            self.members.insert(member.key.to_owned(), member.json.to_owned());
            self.bytes = bytes;
        }
        can_keep
    }

    /// The Unix time from which the events' times count.
    pub fn base_ns(&self) -> u64 {
        let base = self.members.get(BASE_TIME);
        base.and_then(|base| json::parse(json::unquote(base.as_bytes()))).unwrap_or(0)
    }

    /// The file's text up to its first event.
    pub fn render(mut self, additions: &Additions, warnings: &mut Vec<String>) -> String {
        let mut distributed = self.take_object("distributedInfo", warnings);
        distributed.shift_insert(0, "rank".to_owned(), additions.rank.into());
        if let Some(world_size) = additions.world_size {
            distributed.insert("world_size".to_owned(), world_size.into());
        }
        let mut metadata = self.take_object("metadata", warnings);
        metadata.extend(additions.metadata.clone());

        let members = &mut self.members;
        members.insert("metadata".to_owned(), Value::Object(metadata).to_string());
        members.entry("format".to_owned()).or_insert_with(|| FORMAT.to_string());
        // The backend puts the path of its scratch file here.
        let name = format!("rank{}.pt.trace.json", additions.rank);
        members.insert("traceName".to_owned(), quote(&name));
        for (key, value) in &additions.metadata {
            if !RESERVED_KEYS.contains(&key.as_str()) {
                members.entry(key.clone()).or_insert_with(|| value.to_string());
            }
        }

        // Holistic Trace Analysis takes the file's first `"rank": N`, and needs the space.
        let distributed: Vec<_> =
            distributed.iter().map(|(key, value)| format!("{}: {value}", quote(key))).collect();
        let mut text = format!("{{\n  \"distributedInfo\": {{{}}},\n", distributed.join(", "));
        text.extend(members.iter().map(|(key, json)| format!("  {}: {json},\n", quote(key))));
        text + "  \"traceEvents\": ["
    }

    fn take_object(&mut self, key: &str, warnings: &mut Vec<String>) -> Map<String, Value> {
        let Some(json) = self.members.remove(key) else { return Map::new() };
        serde_json::from_str(&json).unwrap_or_else(|_| {
            warnings.push(format!("the backend's `{key}` was not an object, and was replaced"));
            Map::new()
        })
    }
}
