//! The ranks' Python stacks, asked for now or saved earlier.

mod groups;
mod workers;

use std::collections::BTreeSet;
use std::time::Duration;

use dyn_prof_analysis::explain::{How, Selection};
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::replies::{Collector, ReplyStore, saved_ids};
use dyn_prof_monitor::retention::removed_stacks;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::stacks::RankStacks;

pub use self::groups::{Group, Odd, group};
pub use self::workers::{WorkerGroup, group_workers};
use crate::ask::{Question, Replies, ask_and_report};
use crate::delivery::Absent;
use crate::failure::{Failure, Result};
use crate::history::Sources;

/// Its replies are kept in `stacks/`, to be read after the job has ended.
struct StacksQuery;

impl Question<RankStacks> for StacksQuery {
    type File = RankStacks;

    fn into_command(self) -> Command {
        Command::Stacks { why: None }
    }

    fn read(file: RankStacks) -> Result<RankStacks, String> {
        file.error.clone().map_or(Ok(file), Err)
    }
}

/// Asks all ranks of `job`, and waits up to `timeout`. `report` sees who is still waited for.
pub fn ask(
    job: &Snapshot,
    timeout: Duration,
    report: impl Fn(&[Absent]),
) -> Result<Replies<RankStacks>> {
    let mut replies = ask_and_report(job, StacksQuery, None, timeout, report)?;
    let (live, size) = (job.ranks().count(), job.status().world_size);
    if live < size as usize {
        replies.warnings.push(format!(
            "only {live} of the job's {size} ranks are live; the others may be why it hangs"
        ));
    }
    replies.warnings.extend(removed_stacks(job.control()));
    Ok(replies)
}

/// Those of the live `job`'s ranks that its history shows to have ended.
pub fn ended_ranks(job: &Snapshot) -> BTreeSet<u32> {
    let is_whole = job.ranks().count() >= job.status().world_size as usize;
    let sources = (!is_whole).then(|| Sources::find(&[job.dir().to_owned()], false).ok()).flatten();
    let attempt = sources.and_then(|it| it.explain(&Selection::default(), "").attempts.pop());
    let ends = attempt.into_iter().flat_map(|it| it.ends).filter(|it| it.how != How::Running);
    let is_unseen = |rank: &u32| job.stale().iter().any(|it| it.ranks.contains(rank));
    let is_live = |rank: &u32| job.ranks().any(|it| it.record.rank == *rank);
    ends.map(|it| it.rank).filter(|rank| !is_live(rank) && !is_unseen(rank)).collect()
}

/// What was saved under `id`, or else last.
pub fn read(control: &ControlDir, id: Option<Id>) -> Result<Replies<RankStacks>> {
    let id = find_saved(control, id)?;
    let mut collector = Collector::new(ReplyStore::Stacks, id.clone());
    let files = collector.collect(control);
    let warnings = collector.faults().into_iter().chain(removed_stacks(control)).collect();
    Ok(Replies::new::<StacksQuery>(id, files, Vec::new(), warnings))
}

/// `wanted` if it has saved stacks, else the last id that has.
fn find_saved(control: &ControlDir, wanted: Option<Id>) -> Result<Id> {
    let (ids, dir) = (saved_ids(control), control.path().display());
    match (wanted, ids.last()) {
        (_, None) => Err(Failure::bad_answer(format!(
            "no stacks are saved in {dir}; ask the job for some with `dyn-prof stacks`"
        ))),
        (None, Some(last)) => Ok(last.clone()),
        (Some(id), _) if ids.contains(&id) => Ok(id),
        (Some(id), Some(last)) => Err(Failure::bad_answer(format!(
            "no stacks are saved as {id} in {dir}; --last shows the latest, {last}{}",
            removed_stacks(control).map(|it| format!(". {it}")).unwrap_or_default()
        ))),
    }
}
