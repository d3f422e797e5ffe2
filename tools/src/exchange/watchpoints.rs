//! Asking ranks about their watchpoints.

use std::time::Duration;

use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::query::Query;
use dyn_prof_protocol::watchpoint::{LeftOut, WatchQuery, Watchpoint, WatchpointStatus};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::query;
use crate::failure::{Failure, Result};
use crate::view::words;

/// No answer waits for a step.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Each rank's answer, and the failure that the others make.
pub type Answers<T> = (Vec<(u32, T)>, Option<Failure>);

/// Asks `ranks` of `job`, or all of them.
pub fn ask<T: DeserializeOwned>(
    job: &Snapshot,
    asked: WatchQuery,
    ranks: Option<&[u32]>,
) -> Result<Answers<T>> {
    let replies = query::ask(job, Query::Watch(asked), ranks, TIMEOUT)?;
    let mut faults: Vec<_> = replies.missing.into_iter().map(|it| (it.rank, it.reason)).collect();
    let mut answers = Vec::new();
    for (rank, reply) in replies.answers {
        let unreadable =
            |_| "its answer is of another version; use the job's own dyn-prof".to_owned();
        match reply.and_then(|value| serde_json::from_value(value).map_err(unreadable)) {
            Ok(answer) => answers.push((rank, answer)),
            Err(why) => faults.push((rank, why)),
        }
    }
    let faults = words::by_ranks(faults.iter().map(|(rank, why)| (*rank, why.as_str())));
    Ok((answers, (!faults.is_empty()).then(|| Failure::bad_answer(faults.join("; ")))))
}

/// A job's watchpoints, from all its ranks.
pub struct Roll {
    pub watchpoints: Vec<Listed>,
    pub warnings: Vec<String>,
    pub left_out: Vec<LeftOut>,
    /// For the ranks that gave no answer.
    pub failure: Option<Failure>,
}

/// One watchpoint, on all the ranks that have it.
#[derive(Debug, Serialize)]
pub struct Listed {
    pub id: String,
    #[serde(flatten)]
    pub watchpoint: Watchpoint,
    pub ranks: Vec<u32>,
    /// The fewest that any of them has looked at.
    pub steps: u64,
    pub hits: u64,
    /// The hits that were not recorded.
    pub left_out: u64,
}

impl Roll {
    /// Sends `asked`, which is one that ranks answer with their watchpoints.
    pub fn call(job: &Snapshot, asked: WatchQuery) -> Result<Self> {
        let (answers, failure) = ask::<Vec<WatchpointStatus>>(job, asked, None)?;
        let (mut watchpoints, mut said) = (Vec::<Listed>::new(), Vec::new());
        let mut counts = Vec::new();
        for (rank, statuses) in answers {
            for WatchpointStatus { id, watchpoint, steps, hits, left_out: count, warnings } in
                statuses
            {
                let left_out = count.count;
                counts.extend((left_out > 0).then_some(count));
                let name = watchpoint.condition.name();
                said.extend(warnings.iter().map(|text| (rank, format!("{id} ({name}): {text}"))));
                match watchpoints.iter_mut().find(|it| it.id == id) {
                    Some(known) => {
                        known.ranks.push(rank);
                        (known.steps, known.hits) = (known.steps.min(steps), known.hits + hits);
                        known.left_out += left_out;
                    }
                    None => watchpoints.push(Listed {
                        id,
                        watchpoint,
                        ranks: vec![rank],
                        steps,
                        hits,
                        left_out,
                    }),
                }
            }
        }
        let warnings = words::by_ranks(said.iter().map(|(rank, text)| (*rank, text.as_str())));
        Ok(Self { watchpoints, warnings, left_out: counts, failure })
    }

    /// Whether those with `ids` have each looked at a step on every rank.
    pub fn has_tried(&self, ids: &[String]) -> bool {
        self.watchpoints.iter().all(|it| it.steps > 0 || !ids.contains(&it.id))
    }

    /// All that keeps the hits from being the whole story.
    pub fn troubles(self) -> Vec<String> {
        self.warnings.into_iter().chain(self.failure.map(|it| it.to_string())).collect()
    }
}
