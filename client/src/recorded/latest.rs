//! A live job's findings, for a view that looks again and again.

use std::cmp::Reverse;
use std::path::Path;
use std::time::{Duration, Instant};

use dyn_prof_analysis::explain::{Explanation, Goodput, Selection};
use dyn_prof_analysis::finding::Finding;
use rustix::time::{ClockId, clock_gettime};

use super::for_shell;
use crate::history::Sources;

/// Ranks hand over their steps little more often than this.
const MIN_REST: Duration = Duration::from_secs(5);
/// Looking takes at most 2% of a core, and reads the job's disk a tenth of the time.
const REST_PER_CPU: u32 = 50;
const REST_PER_WALL: u32 = 10;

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
        let (seen_at, cpu_before) = (Instant::now(), cpu_time());
        let explain = |it: Sources| it.explain(&Selection::default(), &for_shell(dir));
        let explanation = Sources::find(&[dir.to_owned()], false).map(explain).unwrap_or_default();
        let cpu = cpu_time().saturating_sub(cpu_before);
        let rest = MIN_REST.max(cpu * REST_PER_CPU).max(seen_at.elapsed() * REST_PER_WALL);

        let Explanation { attempts, mut findings, goodput, .. } = explanation;
        let is_whole =
            |attempt| attempts.iter().any(|it| it.attempt == attempt && it.ranks >= it.world_size);
        let attempt = |it: &Finding| it.evidence.figures.get("attempt").map_or(1, |&n| n as usize);
        findings.retain(|it| is_whole(attempt(it)));
        findings.sort_by_key(|it| Reverse((attempt(it), it.last_step)));
        Self {
            findings,
            goodput: is_whole(attempts.len()).then_some(goodput),
            is_partial: !attempts.is_empty() && !is_whole(attempts.len()),
            seen_at,
            due_at: Instant::now() + rest,
        }
    }
}

/// Of the whole process, since several threads read a history.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
