//! How a process ends, as far as it can tell that itself.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::finding::Frame;
use crate::words;

const MAX_MESSAGE_CHARS: usize = 1000;
/// Each batch from then on has them.
const MAX_FRAMES: usize = 64;
const MAX_RISES: usize = 8;

/// Stored files have these by position, so add only at the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// It exited, or left the job to go on with something else, which counts as a status of 0.
    Exit {
        status: i32,
    },
    Exception {
        kind: String,
        message: String,
        frames: Vec<Frame>,
    },
    Signal {
        number: i32,
    },
    /// It had joined before it was known to be a rank, and has joined again or was none.
    Withdrawn,
}

impl Ending {
    /// Cut to a size that can be stored. `frames` are innermost first.
    pub fn exception(kind: &str, message: &str, mut frames: Vec<Frame>) -> Self {
        if frames.len() > MAX_FRAMES {
            frames.drain(MAX_FRAMES * 3 / 4..frames.len() - MAX_FRAMES / 4);
        }
        let [kind, message] =
            [kind, message].map(|it| it.chars().take(MAX_MESSAGE_CHARS).collect());
        Self::Exception { kind, message, frames }
    }

    pub fn is_bad(&self) -> bool {
        !matches!(self, Self::Exit { status: 0 } | Self::Withdrawn)
    }

    /// Without the names of the job's files, which a message may hold too.
    pub fn without_stacks(self) -> Self {
        match self {
            Self::Exception { kind, .. } => Self::exception(&kind, "", Vec::new()),
            other => other,
        }
    }
}

/// One line, for the process's own log.
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit { status } => write!(f, "the process exits with status {status}"),
            Self::Exception { kind, message, frames } => {
                write!(f, "the process raised {}: {message:?}", kind.escape_debug())?;
                frames
                    .first()
                    .map_or(Ok(()), |it| write!(f, " ({})", it.to_string().escape_debug()))
            }
            Self::Signal { number } => write!(f, "the process got {}", words::signal(*number)),
            Self::Withdrawn => write!(f, "the process withdraws"),
        }
    }
}

/// How often the kernel's OOM killer has struck in a process's cgroup.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OomKills {
    /// The cgroup's file that counts them.
    pub file: String,
    pub count: u64,
    /// The latest that this process has seen.
    pub rises: Vec<Rise>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rise {
    pub seen_unix_us: u64,
    /// What the count had risen to.
    pub count: u64,
}

impl OomKills {
    pub fn new(file: String, count: u64) -> Self {
        Self { file, count, rises: Vec::new() }
    }

    /// Takes a later reading of the file.
    pub fn follow(&mut self, count: u64, seen_unix_us: u64) {
        if count > std::mem::replace(&mut self.count, count) {
            self.rises.push(Rise { seen_unix_us, count });
            self.rises.drain(..self.rises.len().saturating_sub(MAX_RISES));
        }
    }
}
