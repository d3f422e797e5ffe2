//! How a process ended, and what it was doing then.

use serde::Serialize;

use super::excuse::LOOK_US;
use super::last_step::Presence;
use super::timeline::Timeline;
use crate::activity::{Activity, StackFacts};
use crate::finding::Frame;
use crate::history::{Ending, Snapshot};
use crate::words::{number, signal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    Running,
    Normally,
    /// With a status other than 0.
    Exit,
    Exception,
    Signal,
    OomKiller,
    /// It left no word: SIGKILL, or the loss of its host.
    Unknown,
}

/// How one rank ended.
#[derive(Debug, Clone, Serialize)]
pub struct End {
    #[serde(skip)]
    pub token: u64,
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub how: How,
    /// The step that it was in. One that was killed may have got a few seconds further.
    pub step: u64,
    /// When it was last recorded, by its host's clock.
    pub unix_ms: f64,
    /// Such as "raised ValueError: bad sample".
    pub text: String,
    /// Where it raised, or else was last seen. Innermost first.
    pub frames: Vec<Frame>,
}

impl End {
    /// The text of [`How::Unknown`].
    pub const KILLED: &str = "was killed, or lost with its host";
}

/// All of a line, or as many of a long one's sentences as fit.
fn opening(line: &str) -> &str {
    let Some((end, _)) = line.char_indices().nth(300) else { return line };
    line[..end].rsplit_once(". ").map_or(&line[..end], |it| it.0)
}

impl Timeline {
    pub(super) fn end(&self) -> End {
        let mut frames = &self.last_step.frames;
        let (how, text) = match (&self.identity.ending, self.presence) {
            _ if !self.is_last => (How::Normally, "set its step counter back".to_owned()),
            (Some(Ending::Exception { kind, message, frames: raised }), _) => {
                frames = raised;
                let line = message.lines().find(|it| !it.trim().is_empty()).unwrap_or_default();
                let line = opening(line);
                (
                    How::Exception,
                    format!("raised {kind}{}{line}", if line.is_empty() { "" } else { ": " }),
                )
            }
            (Some(Ending::Signal { number }), _) => {
                (How::Signal, format!("was ended by {}", signal(*number)))
            }
            (Some(Ending::Exit { status }), _) if *status != 0 => {
                (How::Exit, format!("exited with status {status}"))
            }
            _ if self.identity.has_left => (How::Normally, "ended normally".to_owned()),
            (_, Presence::Alive) => (How::Running, "is running".to_owned()),
            (_, Presence::OomKilled) => {
                (How::OomKiller, "was ended by the kernel's OOM killer".to_owned())
            }
            (_, Presence::Gone) => (How::Unknown, End::KILLED.to_owned()),
        };
        let (host, pid, unix_ms) =
            (self.identity.host.clone(), self.identity.pid, self.unix_ms(self.wall_ms.end));
        End {
            token: self.identity.token,
            rank: self.rank(),
            host,
            pid,
            how,
            step: self.last_step.step,
            unix_ms,
            text,
            frames: frames.clone(),
        }
    }

    /// The latest of a step that stood still. One that a signal took of a short step is none.
    pub(super) fn snapshot(&self) -> Option<&Snapshot> {
        self.last_step.snapshots.last().filter(|_| self.last_step.ms * 1e3 >= LOOK_US as f64)
    }

    /// What its latest snapshot shows it doing.
    pub(super) fn last_activity(&self) -> Option<Activity> {
        let stepping = &self.snapshot()?.stepping;
        Some(StackFacts::of(&stepping.frames).activity(stepping.state, self.setting))
    }

    /// "in step 52,119", or what it did before its first step ended or after its last.
    pub(super) fn when(&self) -> String {
        match self.identity.ending {
            Some(Ending::Exit { .. }) => {
                format!("while exiting, in step {}", number(self.last_step.step))
            }
            _ if self.stretches.is_empty() => {
                format!("while starting, in step {}", number(self.last_step.step))
            }
            _ => format!("in step {}", number(self.last_step.step)),
        }
    }
}
