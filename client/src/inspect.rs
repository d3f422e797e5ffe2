//! Asking ranks for their modules and tensors.

use std::fs::File;
use std::time::Duration;

use dyn_prof_analysis::inspect::Inspected;
use dyn_prof_monitor::control::REPLIES;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::query::{Inspection, Query};

use crate::ask::{Replies, ask};
use crate::failure::{Failure, Result};

/// A rank gives up at the timeout, and this is for its reason to arrive.
const GRACE: Duration = Duration::from_secs(3);

pub fn inspect(
    job: &Snapshot,
    inspection: Inspection,
    ranks: &[u32],
) -> Result<Replies<Inspected>> {
    if inspection.save_as.is_some() {
        check_saver(job, ranks)?;
    }
    let timeout = Duration::from_millis(inspection.timeout_ms).saturating_add(GRACE);
    ask(job, Query::Inspect(inspection), Some(ranks), timeout)
}

/// Opens the tensor that an answer names as its `file`, and removes it from the job's replies.
pub fn take_saved(job: &Snapshot, name: &str) -> Result<File> {
    job.control().part(REPLIES).and_then(|dir| dir.take(name)).map_err(|error| {
        Failure::bad_answer(format!("cannot read what the job saved: {error}; ask again"))
    })
}

/// A rank that is paused within a step leaves the others waiting, where they cannot answer.
pub fn default_rank(job: &Snapshot) -> Option<u32> {
    let order =
        job.ranks().map(|it| (it.pause().is_none(), !job.is_near(it.token), it.record.rank));
    order.min().map(|(.., rank)| rank)
}

fn check_saver(job: &Snapshot, ranks: &[u32]) -> Result<()> {
    let asked: Vec<_> = job.ranks().filter(|it| ranks.contains(&it.record.rank)).collect();
    match asked[..] {
        [_, _, ..] => Err(Failure::bad_input("--save takes one process's tensor; give one --rank")),
        [far] if !job.is_near(far.token) => Err(Failure::bad_answer(format!(
            "whole tensors do not travel through the job's store; run this on {}",
            far.host
        ))),
        _ => Ok(()),
    }
}
