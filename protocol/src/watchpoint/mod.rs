//! Watchpoints: standing conditions on a job's tensors, and the hits that they make.

mod duplicates;
mod hit;
mod judge;
#[cfg(test)]
mod tests;
mod tracker;

use std::num::NonZeroU64;

use dyn_prof_analysis::conditions::{Condition, Moment};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

pub use self::duplicates::Duplicates;
pub use self::hit::{Hit, LeftOut};
pub use self::judge::{Judge, Need, NewHit};
use crate::pattern::Pattern;

pub const MAX_WATCHPOINTS: usize = 64;

/// A condition, the tensors that it is about, and what to do when it holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Watchpoint {
    #[serde(flatten)]
    pub condition: Condition,
    /// The tensors or modules to look at. Empty is all.
    #[serde(rename = "match")]
    pub patterns: Vec<Pattern>,
    /// It looks at the steps that are multiples of this.
    pub every: NonZeroU64,
    pub on_hit: Action,
    /// Whether it leaves alone what healthy models do, as those of the recommended set do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_expected: bool,
}

/// What a hit does, besides being recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Nothing more.
    #[default]
    Log,
    /// Hold the rank on the spot.
    Pause,
    /// Save the tensors at hand, and dump the next step on all ranks.
    Dump,
    /// End the job at the next boundary that the ranks can agree on.
    Terminate,
}

impl Action {
    /// Whether the job may be ended after it, without the step's update.
    fn stops_job(self) -> bool {
        matches!(self, Self::Pause | Self::Terminate)
    }
}

/// What is asked of a rank's watchpoints. All but the last two are answered with its [`WatchpointStatus`]s.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WatchQuery {
    List,
    Add(Vec<Watchpoint>),
    Remove(Vec<String>),
    /// Its latest hits.
    Hits,
    /// Judge what is at hand while it is paused. The answer is a [`Recheck`].
    Recheck,
}

/// A watchpoint on one rank, and how it has fared.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WatchpointStatus {
    pub id: String,
    #[serde(flatten)]
    pub watchpoint: Watchpoint,
    pub steps: u64,
    pub hits: u64,
    /// Those that it has not.
    #[serde(default)]
    pub left_out: LeftOut,
    /// What it could not see or judge.
    pub warnings: Vec<String>,
}

/// What watchpoints make of tensors that are already there.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Recheck {
    /// In order.
    pub hits: Vec<Hit>,
    /// What could not be seen or judged.
    pub warnings: Vec<String>,
}

impl Watchpoint {
    /// The same wherever and whenever it is set, so that to add it twice is to add it once.
    pub fn id(&self) -> String {
        let hash = xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(self).unwrap_or_default());
        format!("w{:06x}", hash >> 40)
    }

    pub fn is_due(&self, step: u64) -> bool {
        step % self.every == 0 && (step == 0 || !self.condition.is_initial())
    }

    /// Whether it must stop a NaN in a backward pass before other ranks get it, which they do
    /// while that pass is still running.
    fn guards_gradients(&self) -> bool {
        self.on_hit.stops_job()
            && self.condition.is_overflow()
            && self.condition.moment() == Moment::Output
    }

    /// Whether it may look at anything that is seen at `moment`.
    fn concerns(&self, moment: Moment) -> bool {
        match (self.condition.moment(), moment) {
            (own, _) if own == moment => true,
            (Moment::Output | Moment::Gradient, _) if moment.is_exchange() => {
                self.condition.is_overflow()
            }
            (_, Moment::ReceivedGradient | Moment::Gradient) if self.guards_gradients() => true,
            (Moment::Output, Moment::PassedGradient | Moment::Loss) => self.condition.is_overflow(),
            (Moment::Output | Moment::Weight, Moment::Buffer) => {
                self.condition.is_overflow() || !self.patterns.is_empty()
            }
            (Moment::Output, Moment::Weight | Moment::Gradient) => !self.patterns.is_empty(),
            _ => false,
        }
    }

    /// Whether it looks at the tensor `name` of the call `entry`.
    fn chooses(&self, moment: Moment, entry: &str, name: &str) -> bool {
        let mut patterns = self.patterns.iter();
        match (self.condition.moment(), moment) {
            _ if !self.concerns(moment) => false,
            _ if moment.is_exchange() => true,
            // A condition on any tensor takes in the parameters that are asked for by name.
            (Moment::Output, Moment::Weight) => {
                patterns.any(|it| it.matches(name) && !it.matches(entry))
            }
            (_, Moment::Buffer) if !self.condition.is_overflow() => {
                patterns.any(|it| it.matches(name) && !it.matches(entry))
            }
            (Moment::Output, Moment::Gradient) if !self.guards_gradients() => {
                patterns.any(|it| it.matches(name) && !it.matches(name.trim_end_matches(".grad")))
            }
            _ => {
                self.patterns.is_empty() || patterns.any(|it| it.matches(name) || it.matches(entry))
            }
        }
    }
}
