//! What a client and the ranks tell each other about pausing and ending a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::id::Id;

/// How long a pause lasts unless someone says otherwise: half of NCCL's timeout.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(300);

/// A command that holds, frees or ends a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// Do nothing. Who has received it shows whom the next command would reach.
    RollCall,
    /// Hold at the first boundary that all can agree on.
    Pause {
        lease_ms: u64,
    },
    /// Start the lease anew.
    Renew {
        /// Its length, which must be the same on all ranks if they are to resume together.
        lease_ms: u64,
        /// The boundary at which the sender saw every rank held, and so none in a collective.
        all_at: Option<u64>,
    },
    Resume,
    /// Run, and hold at the boundary before step `from + count`.
    Steps {
        /// The step of the held rank that is furthest behind.
        from: u64,
        count: u64,
        /// A module at which to hold sooner, as a glob.
        module: Option<String>,
    },
    /// Skip the optimizer's updates, ahead of a [`Terminate`](Self::Terminate). It frees nobody.
    Discard {
        /// The first step whose update is skipped.
        from: u64,
        /// The last, unless the job is told to exit by then. This bounds what a dead sender costs.
        through: u64,
    },
    /// Exit at a boundary.
    Terminate {
        code: u8,
        /// The boundary at which all are held, if they are. Otherwise they agree on one.
        at: Option<u64>,
        /// For the log.
        why: String,
    },
}

impl Control {
    /// Discards the updates from step `from`, in a job whose fastest rank is in step `fastest`.
    pub fn discard(from: u64, fastest: u64) -> Self {
        Self::Discard { from, through: fastest.saturating_add(2) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    /// For a person.
    pub why: String,
    /// The module, if it is held within a step and not before it.
    pub module: Option<String>,
    /// Whether it stopped on its own, so that the others may be waiting for it in a collective.
    pub is_alone: bool,
    /// Whether a watchpoint asked for a pause in this step, or at the boundary before it.
    pub is_after_hit: bool,
    pub lease_ms: u64,
    /// When it began, on its host's monotonic clock.
    pub since_ns: u64,
    /// When it ends at the latest, on that clock.
    pub until_ns: u64,
}

impl Pause {
    /// Where a rank whose counter reads `step` is held, to follow "paused".
    pub fn place(&self, step: u64) -> String {
        match self.module.as_deref() {
            Some("") => format!("in step {step}, at the model"),
            Some(module) => format!("in step {step}, at {module}"),
            None => format!("before step {step}"),
        }
    }
}

/// What a rank shows of the commands that it is under.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PauseState {
    /// Its pause, while it is held.
    pub pause: Option<Pause>,
    /// Whether it is on its way to a pause or to its exit.
    pub is_bound: bool,
    /// The commands whose boundary it has yet to learn from a ballot.
    pub undecided: Vec<Id>,
    /// Whether it is ready to skip the updates that a [`Control::Discard`] names.
    pub guards_updates: bool,
}
