//! A query, and what each rank made of it.

use std::time::Duration;

use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::message::Command;
use dyn_prof_protocol::query::{Query, Reply};
use serde_json::Value;

use super::gathering::{Gathering, Missing};
use crate::failure::Result;

/// The ranks' answers to one query.
#[derive(Debug)]
pub struct Replies {
    /// Each rank that answered, with its value or its error, in order.
    pub answers: Vec<(u32, std::result::Result<Value, String>)>,
    /// The others, in order.
    pub missing: Vec<Missing>,
    pub warnings: Vec<String>,
}

/// Asks `ranks` of `job`, or all of them, and waits up to `timeout`.
pub fn ask(
    job: &Snapshot,
    query: Query,
    ranks: Option<&[u32]>,
    timeout: Duration,
) -> Result<Replies> {
    let Gathering::<Reply> { mut answers, missing, warnings, .. } =
        Gathering::ask(job, Command::Query(query), ranks, timeout, |_| ())?;
    answers.sort_by_key(|reply| (reply.label.rank, reply.label.token));
    let answers = answers.into_iter().map(|reply| (reply.label.rank, reply.result)).collect();
    Ok(Replies { answers, missing, warnings })
}
