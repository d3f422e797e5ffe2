//! Queries: questions that each rank answers at once, in a file.
//!
//! To add one, add a variant to [`Query`] and a module here, and call it from [`answer`].

mod inspect;
mod stacks;
pub mod watchpoints;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use dyn_prof_monitor::replies::ReplyStore;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::query::{Label, Query, Reply};
use serde::Serialize;
use serde_json::Value;

pub use self::stacks::save_stacks;
use crate::context::Context;
use crate::services::Services;

/// It runs on a thread of its own, and may wait for the GIL, a disk or [`Context::at_boundary`].
fn answer(context: &Context, services: &Services, query: Query) -> Result<Value, String> {
    match query {
        _ if context.is_closing() => Err("it is exiting".to_owned()),
        Query::Watch(query) => watchpoints::answer(context, &services.watchpoints, query),
        Query::Inspect(inspection) => to_json(inspect::answer(context, inspection)?),
    }
}

fn to_json(answer: impl Serialize) -> Result<Value, String> {
    serde_json::to_value(answer).map_err(|error| error.to_string())
}

/// Has `query` answered under `id`. It waits for nothing, so the rank's state may be locked.
pub fn reply(context: &Arc<Context>, services: &Services, id: &Id, query: Query) {
    let (context, services, id) = (context.clone(), services.clone(), id.clone());
    context.clone().spawn("dyn-prof-query", move || {
        let result = catch_unwind(AssertUnwindSafe(|| answer(&context, &services, query)))
            .unwrap_or_else(|_| Err("dyn_prof panicked; please report this".to_owned()));
        let (rank, token) = (context.placement().rank, context.member.token());
        let label = Label { format: FORMAT, id: id.clone(), rank, token };
        if let Err(error) =
            ReplyStore::Replies.put(&context.control, &id, rank, &Reply { label, result })
        {
            context.log.error(format!("cannot answer the query {id}: {error}"));
        }
    });
}
