//! Summaries of traces that are small enough to work out on paper.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod baseline;
mod code;
mod device;
mod figures;
mod parts;
mod rules;

use std::path::Path;

use dyn_prof_analysis::summary::{Rank, Summary, summarise};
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

fn gloo(start: u64, length: u64) -> Value {
    event("user_annotation", "gloo:all_reduce", 2, start, length)
}

fn rank(number: u32, events: impl IntoIterator<Item = Value>) -> Rank {
    trace(json!({"distributedInfo": {"rank": number}}), events)
}

fn trace(mut header: Value, events: impl IntoIterator<Item = Value>) -> Rank {
    header["traceEvents"] = events.into_iter().collect();
    summarise(header.to_string().as_bytes(), Path::new("trace")).unwrap()
}

fn with_args(mut event: Value, args: Value) -> Value {
    event["args"] = args;
    event
}

/// A sample's calls, from the outermost, and then its work.
fn sample(names: &[&str], start: u64, length: u64) -> Vec<Value> {
    names.iter().map(|name| event("python_sample", name, 99, start, length)).collect()
}

/// `count` steps of 100 ms, each with the `events` for its number and its start.
fn steps(count: u64, events: impl Fn(u64, u64) -> Vec<Value>) -> Vec<Value> {
    (0..count)
        .flat_map(|it| [vec![step(it, it * 100, 100)], events(it, it * 100)].concat())
        .collect()
}

fn findings(events: Vec<Value>) -> Vec<String> {
    Summary::of(vec![rank(0, events)]).findings
}

const LOADER: &str = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
