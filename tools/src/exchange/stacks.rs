//! A request for stacks, from the sending to the last answer.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use dyn_prof_monitor::client::Snapshot;
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::id::Id;
use dyn_prof_monitor::message::Command;
use dyn_prof_monitor::stacks::{RankStacks, Saved};
use serde::Serialize;

use super::{Absent, Delivery, Recipient};
use crate::failure::Result;

/// The ranks' answers to one request for stacks.
#[derive(Debug)]
pub struct Survey {
    pub id: Id,
    /// Those that could read their stacks, in order.
    pub ranks: Vec<RankStacks>,
    /// The others, in order.
    pub missing: Vec<Missing>,
    pub warnings: Vec<String>,
}

/// A rank without stacks, and why.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Missing {
    pub rank: u32,
    pub reason: String,
}

impl Survey {
    /// What has been saved under `id`.
    pub fn read(control: &ControlDir, id: Id) -> Self {
        let mut saved = Saved::default();
        let faults = saved.collect(control, &id);
        Self::new(id, &saved, Vec::new(), faults)
    }

    /// Asks the ranks of `job`, and waits up to `timeout`. `watch` sees who is still waited for.
    pub fn ask(job: &Snapshot, timeout: Duration, watch: impl Fn(&[Absent])) -> Result<Self> {
        // Without the store, a job is just the ranks that share its directory with us.
        let near = Snapshot::take(job.control());
        let mut delivery = Delivery::send(&near, Command::Stacks { why: None }, |_| true)?;
        let mut saved = Saved::default();
        let (silent, mut warnings) = loop {
            let faults = saved.collect(job.control(), delivery.id());
            let answered: HashSet<_> = saved.ranks().iter().map(|it| it.token).collect();
            let mut silent = delivery.recipients().to_vec();
            silent.retain(|rank| !answered.contains(&rank.status.token));
            let awaited = silent.iter().filter(|it| it.alive || !it.is_steady(delivery.age()));
            let awaited: Vec<_> = awaited.map(|rank| rank.absent(silence(rank))).collect();
            watch(&awaited);
            if awaited.is_empty() || !delivery.look_again(Some(timeout)) {
                break (silent, faults);
            }
        };
        delivery.withdraw();

        let (live, size) = (job.ranks().count(), job.status().world_size);
        if live < size as usize {
            warnings.push(format!(
                "only {live} of the job's {size} ranks are live; the others may be why it hangs"
            ));
        }
        let silent =
            silent.iter().map(|it| Missing { rank: it.status.record.rank, reason: silence(it) });
        let missing = silent.chain(out_of_reach(job, &near)).collect();
        Ok(Self::new(delivery.id().clone(), &saved, missing, warnings))
    }

    fn new(id: Id, saved: &Saved, mut missing: Vec<Missing>, warnings: Vec<String>) -> Self {
        let mut ranks = Vec::new();
        for answer in saved.ranks() {
            match answer.error.clone() {
                Some(reason) => missing.push(Missing { rank: answer.rank, reason }),
                None => ranks.push(answer.clone()),
            }
        }
        missing.sort();
        Self { id, ranks, missing, warnings }
    }
}

fn silence(rank: &Recipient) -> String {
    match (rank.alive, rank.heard) {
        (false, _) => "ended before it answered",
        (true, false) => "has not heard the request; its process may be stopped",
        (true, true) => "has saved no stacks; see its log, or give a longer --timeout",
    }
    .to_owned()
}

/// The ranks of `job` that a message to `near` does not reach.
fn out_of_reach(job: &Snapshot, near: &Snapshot) -> impl Iterator<Item = Missing> {
    let mut reasons = BTreeMap::new();
    for host in job.status().stale {
        let reason = format!("cannot be asked: {} is silent for {} s", host.host, host.silent_s);
        reasons.extend(host.ranks.iter().map(|&rank| (rank, reason.clone())));
    }
    for rank in job.ranks() {
        let reason = format!(
            "cannot be asked: {} does not share this directory; run `dyn-prof stacks` there",
            rank.host
        );
        reasons.insert(rank.record.rank, reason);
    }
    for rank in near.ranks() {
        reasons.remove(&rank.record.rank);
    }
    reasons.into_iter().map(|(rank, reason)| Missing { rank, reason })
}
