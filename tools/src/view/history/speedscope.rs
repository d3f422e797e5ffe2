//! Samples in speedscope's own format: a sampled profile for each group of ranks.

use std::collections::HashMap;
use std::io::{self, Write};

use dyn_prof_analysis::excerpt::Calls;
use dyn_prof_analysis::finding::Frame;
use dyn_prof_client::words;
use serde::Serialize;

use super::state_label;

#[derive(Serialize)]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    name: &'a str,
    exporter: &'a str,
    shared: Shared,
    profiles: Vec<Profile>,
}

#[derive(Default, Serialize)]
struct Shared {
    frames: Vec<SharedFrame>,
    #[serde(skip)]
    indices: HashMap<SharedFrame, usize>,
}

/// The format has no nulls.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct SharedFrame {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "sampled", rename_all = "camelCase")]
struct Profile {
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    /// Each lists its frames, outermost first.
    samples: Vec<Vec<usize>>,
    weights: Vec<u64>,
}

impl Shared {
    fn index_of(&mut self, frame: SharedFrame) -> usize {
        *self.indices.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() - 1
        })
    }
}

pub fn speedscope(out: &mut dyn Write, calls: &Calls, title: &str) -> io::Result<()> {
    let mut shared = Shared::default();
    let profiles = calls.groups.iter().filter(|it| !it.us.is_empty()).map(|group| {
        let samples = group.us.keys().map(|&(stack, state)| {
            let frames = calls.frames(stack).into_iter().map(|Frame { function, file, line }| {
                SharedFrame { name: function, file: Some(file), line }
            });
            let state = SharedFrame { name: state_label(state).into(), file: None, line: None };
            frames.chain([state]).map(|frame| shared.index_of(frame)).collect()
        });
        Profile {
            name: words::ranks(group.ranks.iter().copied()),
            unit: "microseconds",
            start_value: 0,
            end_value: group.us.values().copied().fold(0, u64::saturating_add),
            samples: samples.collect(),
            weights: group.us.values().copied().collect(),
        }
    });
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        name: title,
        exporter: concat!("dyn-prof@", env!("CARGO_PKG_VERSION")),
        profiles: profiles.collect(),
        shared,
    };
    Ok(serde_json::to_writer(out, &file)?)
}
