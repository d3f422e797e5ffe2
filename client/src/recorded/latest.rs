//! A live job's findings, for a view that looks again and again.

use std::cmp::Reverse;
use std::path::Path;
use std::time::{Duration, Instant};

use dyn_prof_analysis::explain::{Explanation, Goodput, Selection};
use dyn_prof_analysis::finding::Finding;

use super::for_shell;
use super::pace::paced;
use crate::history::Sources;

/// Ranks hand over their steps little more often than this.
const MIN_REST: Duration = Duration::from_secs(5);

/// What one look at a job's history found. It asks nothing of the job.
#[derive(Debug, Clone)]
pub struct Latest {
    /// Newest first. An attempt has none unless all its ranks were seen.
    pub findings: Vec<Finding>,
    /// Unless there is no history, or it is partial.
    pub goodput: Option<Goodput>,
    /// Whether some ranks of the latest attempt have no history here.
    pub is_partial: bool,
    pub seen_at: Instant,
    /// When to look again, at the earliest.
    pub due_at: Instant,
}

impl Latest {
    pub fn look(dir: &Path) -> Self {
        let seen_at = Instant::now();
        let explain = |it: Sources| it.explain(&Selection::default(), &for_shell(dir));
        let (explanation, rest) =
            paced(|| Sources::find(&[dir.to_owned()], false).map(explain).unwrap_or_default());

        let Explanation { attempts, mut findings, goodput, .. } = explanation;
        let is_whole =
            |attempt| attempts.iter().any(|it| it.attempt == attempt && it.ranks >= it.world_size);
        findings.retain(|it| is_whole(it.attempt()));
        findings.sort_by_key(|it| Reverse((it.attempt(), it.last_step)));
        Self {
            findings,
            goodput: is_whole(attempts.len()).then_some(goodput),
            is_partial: !attempts.is_empty() && !is_whole(attempts.len()),
            seen_at,
            due_at: Instant::now() + rest.max(MIN_REST),
        }
    }
}
