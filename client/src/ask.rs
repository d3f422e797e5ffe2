//! The one way to ask a job's ranks a question and gather their replies.

use std::time::Duration;

use dyn_prof_monitor::replies::{Collector, StoredReply};
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::query::{Label, Query, Reply};
use dyn_prof_protocol::status::RankStatus;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::delivery::{Absent, Delivery, Recipient};
use crate::failure::{Failure, Result};
use crate::words;

/// What each rank answers with a `T`. Any [`Query`] is one.
pub trait Question<T> {
    /// The file that a rank replies with.
    type File: StoredReply;

    fn into_command(self) -> Command;

    /// The answer in `file`, or why the rank has none.
    fn read(file: Self::File) -> Result<T, String>;
}

impl<T: DeserializeOwned> Question<T> for Query {
    type File = Reply;

    fn into_command(self) -> Command {
        Command::Query(self)
    }

    fn read(file: Reply) -> Result<T, String> {
        serde_json::from_value(file.result?).map_err(|error| {
            format!("cannot read its answer ({error}); use the command that came with the job's dyn_prof")
        })
    }
}

/// What the ranks replied to one question. Both lists are in order of rank.
#[derive(Debug)]
pub struct Replies<T> {
    pub id: Id,
    pub answers: Vec<(u32, T)>,
    pub missing: Vec<Missing>,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Missing {
    pub rank: u32,
    pub reason: String,
}

impl<T> Replies<T> {
    pub(crate) fn new<Q: Question<T>>(
        id: Id,
        mut files: Vec<(Label, Q::File)>,
        mut missing: Vec<Missing>,
        warnings: Vec<String>,
    ) -> Self {
        files.sort_by_key(|(label, _)| (label.rank, label.token));
        let mut answers = Vec::new();
        for (Label { rank, .. }, file) in files {
            match Q::read(file) {
                Ok(answer) => answers.push((rank, answer)),
                Err(reason) => missing.push(Missing { rank, reason }),
            }
        }
        missing.sort();
        Self { id, answers, missing, warnings }
    }

    /// The answers, without their ranks.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.answers.iter().map(|(_, answer)| answer)
    }

    pub fn failure(&self) -> Option<Failure> {
        let reasons = words::by_ranks(self.missing.iter().map(|it| (it.rank, &*it.reason)));
        (!reasons.is_empty()).then(|| Failure::bad_answer(reasons.join("; ")))
    }
}

/// Asks `ranks` of `job`, or all of them, and waits up to `timeout`.
pub fn ask<T>(
    job: &Snapshot,
    question: impl Question<T>,
    ranks: Option<&[u32]>,
    timeout: Duration,
) -> Result<Replies<T>> {
    ask_and_report(job, question, ranks, timeout, |_| ())
}

/// The same, while `report` sees who is still waited for.
pub(crate) fn ask_and_report<T, Q: Question<T>>(
    job: &Snapshot,
    question: Q,
    ranks: Option<&[u32]>,
    timeout: Duration,
    report: impl Fn(&[Absent]),
) -> Result<Replies<T>> {
    let is_asked = |rank: u32| ranks.is_none_or(|ranks| ranks.contains(&rank));
    let concerns = |rank: &RankStatus| is_asked(rank.record.rank);
    let audience = job.ranks().filter(|rank| concerns(rank)).map(|rank| rank.token).collect();
    let message = Message { audience: Some(audience), ..Message::new(question.into_command()) };
    let mut delivery = Delivery::of(job, message, concerns)?;
    let mut collector = Collector::new(Q::File::STORE, delivery.id.clone());
    let (mut files, mut absent) = (Vec::new(), Vec::new());
    delivery.wait(Some(timeout), |delivery| {
        files.extend(collector.collect(job.control()));
        let silent = delivery.recipients.iter().filter(|it| !collector.has(it.status.token));
        absent = silent.clone().map(silence).collect();
        let awaited = silent.filter(|it| it.alive || !it.is_steady(delivery.age));
        let awaited: Vec<_> = awaited.map(silence).collect();
        report(&awaited);
        awaited.is_empty()
    });
    delivery.withdraw();

    absent.extend_from_slice(&delivery.unreached);
    let absent = absent.into_iter().map(|it| Missing { rank: it.rank, reason: it.reason });
    let mut missing: Vec<_> = absent.collect();
    for Missing { rank, reason } in not_live(job, ranks) {
        if is_asked(rank) && missing.iter().all(|it| it.rank != rank) {
            missing.push(Missing { rank, reason });
        }
    }
    Ok(Replies::new::<Q>(delivery.id.clone(), files, missing, collector.faults()))
}

fn silence(rank: &Recipient) -> Absent {
    if let Some(why) = &rank.outage {
        return rank.absent(format!("is out of sight, as {why}"));
    }
    rank.absent(match (rank.alive, rank.has_received) {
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
