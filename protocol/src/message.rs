//! What travels from the inbox and the config file, through the segment, to each rank.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::FORMAT;
use crate::id::{Id, Token};
use crate::pause::Control;
use crate::query::Query;
use crate::request::{ParsedRequest, Request, Start, TaskKind};
use crate::watchpoint::Watchpoint;

/// One thing that someone asks of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub format: u32,
    /// A rank acts on each id once, however often it arrives.
    pub id: Id,
    /// The processes that it binds, or `None` for all that receive it.
    pub audience: Option<Vec<Token>>,
    /// Whether it is for this host's processes alone, and must not be passed to other hosts.
    pub local: bool,
    pub command: Command,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Capture(Box<CaptureSpec>),
    /// Drop the save that still waits, if there is one.
    Withdraw,
    /// Put these watchpoints in place of those that `rules.json` held.
    Rules(Vec<Watchpoint>),
    /// End one request, or all of them.
    Cancel(Option<Id>),
    Query(Query),
    /// Pause, resume or exit.
    Control(Control),
    Stacks {
        /// What asks, unless a person does.
        why: Option<String>,
    },
}

/// A request, with what its reader had to say of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CaptureSpec {
    pub origin: Origin,
    pub request: Request,
    /// Passed on to the receipts.
    pub warnings: Vec<String>,
    /// Why it must not run, if that was known before it reached the ranks.
    pub refusal: Option<String>,
    /// A digest of the directory that was found to have room for its results, once one was.
    pub admitted_to: Option<u64>,
    /// The exact path of the trace, for the processes that were promised one.
    pub trace_paths: BTreeMap<Token, PathBuf>,
    /// A start of -1 waits for this Unix time, in milliseconds.
    pub not_before_ms: Option<u64>,
    /// A start of -1 waits for a step that is a multiple of this.
    pub round_up: Option<NonZeroU64>,
    /// What fired, if a trigger asks.
    pub trigger: Option<Cause>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The config file was saved.
    #[default]
    Save,
    /// The command or the daemon.
    Command,
    /// The job itself called `start`.
    Code,
    /// The job itself entered a block, with which the capture ends.
    Block,
    /// A rule in `rules.json` fired. It gives way to all the others.
    Trigger,
}

/// Why a capture was made, in its receipts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub name: String,
    /// For slow steps, the rank at fault, if one is known to be.
    pub rank: Option<u32>,
    /// The last step that had ended there, or else on the rank that was seen to be slow.
    pub step: u64,
    /// The times of the steps up to that one, oldest first.
    pub step_ms: Vec<f64>,
}

impl Command {
    /// Whether the job's store carries it only among hosts that share a secret.
    pub fn needs_secret(&self) -> bool {
        match self {
            Self::Capture(spec) => spec.request.task != TaskKind::Profile,
            Self::Withdraw | Self::Cancel(_) | Self::Query(Query::History { .. }) => false,
            _ => true,
        }
    }
}

impl CaptureSpec {
    pub fn new(origin: Origin, parsed: ParsedRequest) -> Self {
        Self { origin, request: parsed.request, warnings: parsed.warnings, ..Self::default() }
    }

    /// The first step from `step` on that [`round_up`](Self::round_up) allows.
    pub fn rounded(&self, step: u64) -> u64 {
        step.checked_next_multiple_of(self.round_up.map_or(1, u64::from)).unwrap_or(u64::MAX)
    }
}

impl Message {
    pub fn new(command: Command) -> Self {
        Self { format: FORMAT, id: Id::fresh(), audience: None, local: false, command }
    }

    pub fn of_save(id: Id, parsed: ParsedRequest) -> Self {
        let command = match parsed.request.start_step {
            Start::Off => Command::Withdraw,
            _ => Command::Capture(Box::new(CaptureSpec::new(Origin::Save, parsed))),
        };
        Self { format: FORMAT, id, audience: None, local: false, command }
    }

    /// Whether the process `token` must act on it.
    pub fn binds(&self, token: Token) -> bool {
        self.audience.as_ref().is_none_or(|audience| audience.contains(&token))
    }
}
