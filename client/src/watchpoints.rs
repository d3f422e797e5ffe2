//! Editing and listing a job's watchpoints, and testing them again.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use dyn_prof_analysis::compare::replay;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::query::Query;
use dyn_prof_protocol::status::State;
use dyn_prof_protocol::watchpoint::{
    Hit, Judge, LeftOut, Recheck, WatchQuery, Watchpoint, WatchpointStatus,
};
use serde::Serialize;

use crate::ask::{Replies, ask};
use crate::failure::{Failure, Result};
use crate::words;

/// No answer waits for a step.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
/// How long [`add`] waits for a first step, to say whether the names matched.
const FIRST_STEP_TIMEOUT: Duration = Duration::from_secs(3);

/// A job's watchpoints, from all its ranks.
pub struct WatchpointList {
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

pub fn list(job: &Snapshot) -> Result<WatchpointList> {
    edit(job, WatchQuery::List)
}

/// Adds `added` on every rank, and waits briefly for a step that has tried them.
pub fn add(job: &Snapshot, added: Vec<Watchpoint>) -> Result<WatchpointList> {
    let soon = added.iter().filter(|it| it.every.get() == 1 && it.is_due(1));
    let (soon, began): (Vec<_>, _) = (soon.map(Watchpoint::id).collect(), Instant::now());
    let is_untried = |it: &Listed| it.steps == 0 && soon.contains(&it.id);
    let mut all = edit(job, WatchQuery::Add(added))?;
    while all.failure.is_none() && all.watchpoints.iter().any(is_untried) && may_step(job, began) {
        std::thread::sleep(Duration::from_millis(100));
        all = list(job)?;
    }
    Ok(all)
}

/// Whether a whole step of `job` may yet end in the time that is left.
fn may_step(job: &Snapshot, began: Instant) -> bool {
    let left_ms = FIRST_STEP_TIMEOUT.saturating_sub(began.elapsed()).as_secs_f64() * 1e3;
    let job = job.retake();
    job.ranks()
        .all(|it| it.record.status != State::Paused && it.step_ms.is_some_and(|ms| ms < left_ms))
}

pub fn remove(job: &Snapshot, ids: Vec<String>) -> Result<WatchpointList> {
    edit(job, WatchQuery::Remove(ids))
}

/// Sends a query that ranks answer with their watchpoints, and merges those.
fn edit(job: &Snapshot, query: WatchQuery) -> Result<WatchpointList> {
    let replies: Replies<Vec<WatchpointStatus>> = ask(job, Query::Watch(query), None, TIMEOUT)?;
    let (failure, mut watchpoints) = (replies.failure(), Vec::<Listed>::new());
    let (mut counts, mut remarks) = (Vec::new(), Vec::new());
    for (rank, statuses) in replies.answers {
        for status in statuses {
            let WatchpointStatus { id, watchpoint, steps, hits, .. } = status;
            let (left_out, name) = (status.left_out.count, watchpoint.condition.name());
            counts.extend((left_out > 0).then_some(status.left_out));
            remarks.extend(status.warnings.iter().map(|it| (rank, format!("{id} ({name}): {it}"))));
            if let Some(known) = watchpoints.iter_mut().find(|it| it.id == id) {
                known.ranks.push(rank);
                (known.steps, known.hits) = (known.steps.min(steps), known.hits + hits);
                known.left_out += left_out;
            } else {
                let ranks = vec![rank];
                watchpoints.push(Listed { id, watchpoint, ranks, steps, hits, left_out });
            }
        }
    }
    let warnings = words::by_ranks(remarks.iter().map(|(rank, text)| (*rank, text.as_str())));
    Ok(WatchpointList { watchpoints, warnings, left_out: counts, failure })
}

/// Tests a paused job's tensors against its watchpoints. It has failed if no rank could.
pub fn recheck(job: &Snapshot) -> Result<(Recheck, Option<Failure>)> {
    let replies: Replies<Recheck> = ask(job, Query::Watch(WatchQuery::Recheck), None, TIMEOUT)?;
    let (mut failure, answers) = (replies.failure(), replies.answers);
    let remarks =
        answers.iter().flat_map(|(rank, it)| it.warnings.iter().map(|text| (*rank, &**text)));
    let mut warnings = words::by_ranks(remarks);
    // After a hit, only its own rank is paused.
    warnings.extend(failure.take_if(|_| !answers.is_empty()).map(|it| it.to_string()));
    let hits = answers.into_iter().flat_map(|(_, it)| it.hits).collect();
    Ok((Recheck { hits, warnings }, failure))
}

/// Tests `watchpoints` against the dump at `path`.
pub fn recheck_dump(path: &Path, watchpoints: Vec<Watchpoint>) -> Result<Recheck> {
    let mut model = Judge::default();
    model.add(watchpoints).map_err(Failure::bad_input)?;
    // Each rank's judge, and the step that it is in.
    let mut ranks: BTreeMap<u32, (Judge, Option<u64>)> = BTreeMap::new();
    let mut hits = Vec::new();
    let mut warnings = replay(path, |step, rank, observer| {
        let (judge, current) = ranks.entry(rank).or_insert_with(|| (model.without_history(), None));
        let mut found = Vec::new();
        for observation in observer {
            if current.replace(step) != Some(step) {
                judge.end_step();
                judge.begin_step(step);
            }
            found.extend(judge.look(&observation));
        }
        found.extend(judge.end_pass());
        hits.extend(found.into_iter().map(|it| Hit { rank, ..it.hit }));
    })
    .map_err(Failure::bad_input)?;

    let remarks = ranks.iter_mut().flat_map(|(rank, (judge, _))| {
        judge.end_step();
        judge.fresh_warnings().into_iter().map(|text| (*rank, text))
    });
    let remarks: Vec<_> = remarks.collect();
    warnings.extend(words::by_ranks(remarks.iter().map(|(rank, text)| (*rank, text.as_str()))));
    hits.sort_by_key(|hit| (hit.step, hit.rank));
    Ok(Recheck { hits, warnings })
}
