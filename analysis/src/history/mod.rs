//! What the flight recorder keeps of a job.
//!
//! One type serves all the way: a rank's last few seconds, a block of a host's file, and a whole
//! job as it is read back are each a [`History`], and one [absorbs](History::absorb) another.

mod collectives;
mod ending;
mod file;
mod gaps;
mod pace;
mod recording;
mod roll_up;
mod shortage;
mod snapshot;
mod span;
mod state;
mod symbols;
mod usage;
mod window;

use serde::{Deserialize, Serialize};

pub use self::collectives::{Group, Operation};
pub use self::ending::{Ending, OomKills};
pub use self::file::Encoder;
pub use self::gaps::{ranks_of, unseen};
pub use self::pace::Pace;
pub use self::recording::{Boundary, BoundaryKind, Notes, Reading, Recording};
pub use self::roll_up::Limits;
pub use self::shortage::Shortage;
pub use self::snapshot::{Excuse, Snapshot, Whereabouts, Worker};
pub use self::span::{Event, EventKind, Number, Sample, Span, Times};
pub use self::state::State;
pub(crate) use self::symbols::Renaming;
pub use self::symbols::{Call, StackId, Symbols, TextId};
pub use self::usage::{Measure, Usage};
pub use self::window::Window;

/// How many of a process's latest steps are kept in full.
pub const RECENT_STEPS: u64 = 10_000;
const SPAN_US_PER_RANK: u64 = 30_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub symbols: Symbols,
    /// A rank that was restarted has several.
    pub processes: Vec<Process>,
}

/// One process, from its joining of the job on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub identity: Identity,
    /// In order of time. Their step numbers fall where the job has set its counter back.
    pub spans: Vec<Span>,
}

/// What is known of a process. All but its token may change, and the latest is right.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// No other process has it.
    pub token: u64,
    pub rank: u32,
    pub world_size: Option<u32>,
    pub host: String,
    pub pid: u32,
    /// When the process began, by its host's clock. Its spans' times count from then.
    pub started_unix_us: u64,
    /// Whether it has left the job. One that has not is running, or was killed.
    pub has_left: bool,
    /// Set as soon as it is known, which is before its exit handlers have run.
    pub ending: Option<Ending>,
    pub oom_kills: Option<OomKills>,
    /// What could not be recorded, each with its reason.
    pub unseen: Vec<String>,
}

impl History {
    /// As a rank hands it to its host.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    /// How many steps its processes have ended, in all.
    pub fn steps(&self) -> u64 {
        self.processes.iter().map(Process::steps).fold(0, u64::saturating_add)
    }

    /// Adds what `other` has beyond the ends of this one's processes.
    pub fn absorb(&mut self, other: Self) {
        self.add(other.processes, &other.symbols, &mut Renaming::default());
    }

    /// `renaming` leads from their `symbols` to this one's.
    fn add(
        &mut self,
        processes: impl IntoIterator<Item = Process>,
        symbols: &Symbols,
        renaming: &mut Renaming,
    ) {
        for Process { identity, mut spans } in processes {
            spans.retain(Span::is_plausible);
            spans.iter_mut().for_each(|it| it.rename(renaming, symbols, &mut self.symbols));
            let known = self.processes.iter().rposition(|it| it.identity.token == identity.token);
            let index = known.unwrap_or_else(|| {
                self.processes.push(Process::default());
                self.processes.len() - 1
            });
            let process = &mut self.processes[index];
            if spans.last().map_or(0, Span::end_us) >= process.end_us() {
                process.identity = identity;
            }
            spans.into_iter().for_each(|span| process.push(span));
        }
    }
}

impl Process {
    pub fn steps(&self) -> u64 {
        self.spans.iter().map(|it| it.steps).fold(0, u64::saturating_add)
    }

    pub fn is_rank(&self) -> bool {
        self.identity.ending != Some(Ending::Withdrawn)
    }

    /// How long it had run when it was last recorded.
    pub fn end_us(&self) -> u64 {
        self.spans.last().map_or(0, Span::end_us)
    }

    /// Adds `span`, unless its time is covered. The parts of a long step become one span again.
    pub fn push(&mut self, span: Span) {
        // The ordinary steps of a large job are kept in longer spans, which are quicker to read.
        let ranks = u64::from(self.identity.world_size.unwrap_or(1));
        let max_us = (ranks * SPAN_US_PER_RANK).min(span.start_us / 200);
        let is_plain =
            |it: &Span| !it.is_unusual && it.steps > 0 && matches!(it.times, Times::Each(_));
        match self.spans.last_mut() {
            Some(last) if span.start_us < last.end_us() => {}
            Some(last) if last.is_continued_by(&span) => last.append(span),
            Some(last)
                if last.wall_us + span.wall_us <= max_us
                    && is_plain(last)
                    && is_plain(&span)
                    && last.adjoins(&span) =>
            {
                last.append(span)
            }
            _ => self.spans.push(span),
        }
    }
}
