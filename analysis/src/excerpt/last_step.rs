//! How a process ended, and where it was in the step that it never ended, in the shape of their JSON.

use serde::Serialize;

use crate::explain::How;
use crate::finding::Frame;
use crate::history::{self, Excuse, Identity, Operation, Span, State, Worker};
use crate::words;

#[derive(Debug, Serialize)]
pub struct LastStep {
    /// Unless it has left no word: it is running, or was killed.
    ending: Option<Ending>,
    /// Oldest first.
    snapshots: Vec<Snapshot>,
}

#[derive(Debug, Serialize)]
struct Ending {
    how: How,
    status: Option<i32>,
    signal: Option<String>,
    exception: Option<String>,
    message: Option<String>,
    frames: Vec<Frame>,
}

#[derive(Debug, Serialize)]
struct Snapshot {
    step: u64,
    unix_ms: f64,
    excuse: Option<&'static str>,
    /// Of the thread that steps.
    state: State,
    frames: Vec<Frame>,
    threads: Vec<Vec<Frame>>,
    workers: Vec<Worker>,
    groups: Vec<Group>,
    stopped_ranks: Vec<u32>,
}

#[derive(Debug, Serialize)]
struct Group {
    members: Vec<u32>,
    name: String,
    issued: u64,
    pending: Vec<Operation>,
}

impl LastStep {
    /// `ended` is the process, unless it went on with its counter set back.
    pub(super) fn new(ended: Option<&Identity>, last: Option<Span>, started_unix_us: u64) -> Self {
        let snapshots = last.into_iter().flat_map(|span| {
            let step = span.next_step();
            span.snapshots.into_iter().map(move |it| Snapshot::new(it, step, started_unix_us))
        });
        Self { ending: ended.and_then(Ending::of), snapshots: snapshots.collect() }
    }
}

impl Ending {
    fn of(identity: &Identity) -> Option<Self> {
        let (status, signal, exception, message, frames) = Default::default();
        let normal = Self { how: How::Normally, status, signal, exception, message, frames };
        Some(match identity.ending.clone() {
            Some(history::Ending::Exit { status }) => {
                let how = if status == 0 { How::Normally } else { How::Exit };
                Self { how, status: Some(status), ..normal }
            }
            Some(history::Ending::Signal { number }) => {
                Self { how: How::Signal, signal: Some(words::signal(number)), ..normal }
            }
            Some(history::Ending::Exception { kind, message, frames }) => {
                let (exception, message) = (Some(kind), Some(message));
                Self { how: How::Exception, exception, message, frames, ..normal }
            }
            _ => identity.has_left.then_some(normal)?,
        })
    }
}

impl Snapshot {
    fn new(snapshot: history::Snapshot, step: u64, started_unix_us: u64) -> Self {
        let group = |it: history::Group| Group {
            members: it.members().collect(),
            name: it.name,
            issued: it.issued,
            pending: it.pending,
        };
        Self {
            step,
            unix_ms: started_unix_us.saturating_add(snapshot.at_us) as f64 / 1e3,
            excuse: snapshot.excuse.map(|it| match it {
                Excuse::Idle => "idle",
                Excuse::Headway => "headway",
                Excuse::Grace => "grace",
            }),
            state: snapshot.stepping.state,
            frames: snapshot.stepping.frames,
            threads: snapshot.threads,
            workers: snapshot.workers,
            groups: snapshot.groups.into_iter().map(group).collect(),
            stopped_ranks: snapshot.stopped_ranks,
        }
    }
}
