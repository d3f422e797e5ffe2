//! Ending captures, running or waiting.

use std::collections::BTreeSet;
use std::time::Duration;

use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::status::{JobStatus, RankRecord, State};

use crate::delivery::{Absent, Delivery, Recipient};
use crate::failure::{Failure, Result};
use crate::words;

/// The captures that were cancelled, and the job afterwards.
#[derive(Debug)]
pub struct Cancelled {
    pub ids: BTreeSet<Id>,
    pub job: JobStatus,
    pub failure: Option<Failure>,
}

/// Cancels the capture `only`, or all, and waits up to `timeout` for the ranks to stop.
pub fn cancel(
    job: &Snapshot,
    only: Option<Id>,
    timeout: Duration,
    report: impl Fn(&[Absent]),
) -> Result<Cancelled> {
    let pending = job.ranks().flat_map(|rank| rank.record.pending.iter().cloned());
    let ids = pending.filter(|id| only.as_ref().is_none_or(|only| only == id)).collect();
    let mut delivery = Delivery::send(job, Command::Cancel(only), |_| true)?;
    let mut pending = Vec::new();
    delivery.wait(Some(timeout), |delivery| {
        pending = delivery.recipients.iter().filter_map(|it| why_pending(it, &ids)).collect();
        report(&pending);
        pending.is_empty()
    });
    let timed_out = (!pending.is_empty()).then(|| {
        format!(
            "timed out {}; the cancel stands, so check with `dyn-prof status`, \
             or give a longer --timeout",
            words::waiting(&pending)
        )
    });
    let unreached = words::by_ranks(delivery.unreached.iter().map(|it| (it.rank, &*it.reason)));
    let failure = timed_out.as_ref().or(unreached.first()).map(Failure::bad_answer);
    Ok(Cancelled { ids, job: delivery.job.status(), failure })
}

/// Why the cancel has not taken effect on `rank` yet.
fn why_pending(rank: &Recipient, cancelled: &BTreeSet<Id>) -> Option<Absent> {
    if !rank.alive {
        return None;
    }
    if !rank.has_received {
        return Some(rank.absent("has not heard it; its process may be stopped"));
    }
    let reason = format!("stops when step {} ends", rank.status.step);
    is_busy_with(&rank.status.record, cancelled).then(|| rank.absent(reason))
}

fn is_busy_with(record: &RankRecord, ids: &BTreeSet<Id>) -> bool {
    match record.status {
        State::Running => record.capture.as_ref().is_some_and(|id| ids.contains(id)),
        // A record does not say which request it is ready for, but it owes that one a receipt.
        State::Ready => {
            !record.pending.is_empty() && record.pending.iter().all(|id| ids.contains(id))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cancelled_requests_are_waited_for() {
        let (cancelled, other) = (Id::of_save(1, 0), Id::of_save(2, 0));
        let is_busy = |status, capture: Option<&Id>, pending: &[&Id]| {
            let (capture, pending) = (capture.cloned(), pending.iter().copied().cloned().collect());
            let record = RankRecord { status, capture, pending, ..RankRecord::default() };
            is_busy_with(&record, &[cancelled.clone()].into())
        };
        assert!(is_busy(State::Running, Some(&cancelled), &[&cancelled, &other]));
        assert!(is_busy(State::Ready, None, &[&cancelled]));
        assert!(!is_busy(State::Running, Some(&other), &[&cancelled, &other]));
        assert!(!is_busy(State::Ready, None, &[&cancelled, &other]));
        assert!(!is_busy(State::Idle, None, &[&cancelled]), "its trace is still being written");
    }
}
