//! Answering what the command asks of this rank.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Acquire;

use dyn_prof_monitor::replies::ReplyStore;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::query::{Label, Query, Reply};
use serde_json::Value;

use super::Job;
use super::inspect::inspect;
use crate::log::Level;

/// It runs on a thread of its own, and may wait for the GIL, a disk or [`Job::at_boundary`].
fn answer(job: &Job, query: Query) -> Result<Value, String> {
    match query {
        _ if job.closing.load(Acquire) => Err("it is exiting".to_owned()),
        Query::Watch(query) => job.answer_of_watchpoints(query),
        Query::Inspect(inspection) => {
            serde_json::to_value(inspect(job, inspection)?).map_err(|error| error.to_string())
        }
    }
}

impl Job {
    /// Answers `query` under `id`. It waits for nothing, and may be called at the desk.
    pub(super) fn take_query(&self, id: &Id, query: Query) {
        let id = id.clone();
        self.aside("dyn-prof-query", move |job| {
            let result = catch_unwind(AssertUnwindSafe(|| answer(job, query)))
                .unwrap_or_else(|_| Err("dyn_prof panicked; please report this".to_owned()));
            let (rank, token) = (job.placement().rank, job.member.token());
            let label = Label { format: FORMAT, id: id.clone(), rank, token };
            if let Err(error) =
                ReplyStore::Replies.put(&job.control, &id, rank, &Reply { label, result })
            {
                job.log.write(Level::Error, &format!("cannot answer the query {id}: {error}"));
            }
        });
    }
}
