//! Where all of a rank is, at one moment of a step that does not end.

use serde::{Deserialize, Serialize};

use super::collectives::Group;
use super::state::State;
use crate::finding::Frame;

/// About what a snapshot may take, so that it fits a batch beside the rest.
const MAX_BYTES: usize = 24 << 10;
const MAX_FRAMES: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// From the start of the process.
    pub at_us: u64,
    /// When it was last idle or making headway, if that was within this step.
    pub excused_at_us: Option<u64>,
    pub excuse: Option<Excuse>,
    /// Of the thread that steps.
    pub stepping: Whereabouts,
    /// The different stacks of its other threads.
    pub threads: Vec<Vec<Frame>>,
    /// Those of its data loaders, oldest first.
    pub workers: Vec<Worker>,
    pub groups: Vec<Group>,
    /// The ranks of its host whose processes are stopped, as by SIGSTOP.
    pub stopped_ranks: Vec<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Whereabouts {
    pub state: State,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub pid: u32,
    /// Of its main thread.
    pub state: State,
    /// Innermost first, up to the loop that takes its work.
    pub frames: Vec<Frame>,
}

/// Why a long step is no hang. Stored files have these by position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Excuse {
    /// A server waits for requests.
    Idle,
    /// It goes on writing, or computing an evaluation.
    Headway,
    /// It is in a checkpoint or an evaluation, which may take some minutes and show nothing.
    Grace,
}

impl Snapshot {
    /// Drops the least telling stacks, and the middle of deep ones, until it fits.
    pub fn trimmed(mut self) -> Self {
        let mut room = MAX_BYTES;
        let mut fits = |frames: &mut Vec<Frame>| {
            if frames.len() > MAX_FRAMES {
                frames.drain(MAX_FRAMES * 3 / 4..frames.len() - MAX_FRAMES / 4);
            }
            let bytes = |it: &Frame| it.function.len() + it.file.len() + 8;
            let mut kept =
                frames.iter().map(|it| room.checked_sub(bytes(it)).map(|left| room = left));
            let count = kept.position(|it| it.is_none()).unwrap_or(frames.len());
            frames.truncate(count);
            count > 0
        };
        fits(&mut self.stepping.frames);
        // Workers keep their places, which are their numbers.
        self.workers.truncate(256);
        let mut busy_first = Vec::from_iter(&mut self.workers);
        busy_first.sort_by_key(|it| !it.is_loading());
        busy_first.into_iter().for_each(|it| _ = fits(&mut it.frames));
        self.threads.sort();
        self.threads.dedup();
        self.threads.retain_mut(fits);
        self.groups.truncate(64);
        self
    }
}

impl Worker {
    /// Whether it is at a batch, and not waiting to be given one.
    pub fn is_loading(&self) -> bool {
        let called = self.frames.iter().rev().nth(1);
        called.is_some_and(|it| !it.file.ends_with("/multiprocessing/queues.py"))
    }
}
