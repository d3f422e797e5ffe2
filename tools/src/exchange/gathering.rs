//! A request whose answers go on a shelf, from the sending to the last answer.

use std::time::Duration;

use dyn_prof_monitor::replies::{Collector, StoredReply};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::status::RankStatus;
use serde::Serialize;

use super::{Absent, Delivery, Recipient};
use crate::failure::Result;

/// What came of it.
#[derive(Debug)]
pub struct Gathering<T> {
    pub id: Id,
    /// One for each process that answered, in no order.
    pub answers: Vec<T>,
    /// The others, in order.
    pub missing: Vec<Missing>,
    pub warnings: Vec<String>,
}

/// A rank without an answer, and why.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Missing {
    pub rank: u32,
    pub reason: String,
}

impl<T: StoredReply> Gathering<T> {
    /// Asks `ranks`, or all, and waits up to `timeout`. `watch` sees who is still waited for.
    pub fn ask(
        job: &Snapshot,
        command: Command,
        ranks: Option<&[u32]>,
        timeout: Duration,
        watch: impl Fn(&[Absent]),
    ) -> Result<Self> {
        let is_asked = |rank: u32| ranks.is_none_or(|ranks| ranks.contains(&rank));
        let concerns = |rank: &RankStatus| is_asked(rank.record.rank);
        let audience = job.ranks().filter(|rank| concerns(rank)).map(|rank| rank.token).collect();
        let message = Message { audience: Some(audience), ..Message::new(command) };
        let mut delivery = Delivery::of(job, message, concerns)?;
        let mut collector = Collector::new(T::STORE, delivery.id().clone());
        let mut answers = Vec::new();
        let mut absent = loop {
            answers.extend(collector.collect(job.control()).into_iter().map(|(_, answer)| answer));
            let silent = delivery.recipients().iter().filter(|it| !collector.has(it.status.token));
            let absent: Vec<_> = silent.clone().map(silence).collect();
            let awaited = silent.filter(|it| it.alive || !it.is_steady(delivery.age()));
            let awaited: Vec<_> = awaited.map(silence).collect();
            watch(&awaited);
            if awaited.is_empty() || !delivery.look_again(Some(timeout)) {
                break absent;
            }
        };
        delivery.withdraw();

        absent.extend_from_slice(delivery.unreached());
        let absent = absent.into_iter().map(|it| Missing { rank: it.rank, reason: it.reason });
        let mut missing: Vec<_> = absent.collect();
        for Missing { rank, reason } in not_live(job, ranks) {
            if is_asked(rank) && missing.iter().all(|it| it.rank != rank) {
                missing.push(Missing { rank, reason });
            }
        }
        missing.sort();
        Ok(Self { id: delivery.id().clone(), answers, missing, warnings: collector.faults() })
    }
}

fn silence(rank: &Recipient) -> Absent {
    if let Some(why) = &rank.outage {
        return rank.absent(format!("is out of sight, as {why}"));
    }
    rank.absent(match (rank.alive, rank.heard) {
        (false, _) => "ended before it answered",
        (true, false) => "has not heard the request; its process may be stopped",
        (true, true) => "has not answered; see its log, or give a longer --timeout",
    })
}

/// The ranks that are out of sight, and those of `named` that the job does not have.
fn not_live(job: &Snapshot, named: Option<&[u32]>) -> Vec<Missing> {
    let status = job.status();
    let unseen = |rank| {
        Some(Missing { rank, reason: format!("cannot be asked: {}", status.why_unseen(rank)?) })
    };
    let mut missing: Vec<_> = status.absent_ranks().into_iter().filter_map(unseen).collect();
    let reason = "is not live; `dyn-prof status` lists the ranks that are";
    missing
        .extend(named.into_iter().flatten().map(|&rank| Missing { rank, reason: reason.into() }));
    missing.retain(|it| job.ranks().all(|live| live.record.rank != it.rank));
    missing
}
