//! Summaries of traces that are small enough to work out on paper.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod figures;
mod rules;

use std::path::Path;

use dyn_prof_analysis::summary::{Rank, summarise};
use serde_json::{Value, json};

/// A complete event, with its times in milliseconds.
fn event(category: &str, name: &str, thread: u32, start: u64, length: u64) -> Value {
    json!({
        "ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread,
        "ts": start * 1000, "dur": length * 1000,
    })
}

fn step(number: u64, start: u64, length: u64) -> Value {
    event("user_annotation", &format!("ProfilerStep#{number}"), 1, start, length)
}

fn rank(number: u32, events: impl IntoIterator<Item = Value>) -> Rank {
    let events = Vec::from_iter(events);
    let trace = json!({"traceEvents": events, "distributedInfo": {"rank": number}});
    summarise(trace.to_string().as_bytes(), Path::new("trace")).unwrap()
}

const LOADER: &str = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
