//! Queries: questions that each rank answers at once, in a file.
//!
//! To add one, add a variant to [`Query`] and a module here, and call it from [`answer`].

mod history;
mod inspect;
mod stacks;
pub mod watchpoints;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use dyn_prof_monitor::replies::ReplyStore;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::query::{Label, Query, Reply};
use serde_json::{Value, json};

use crate::context::{NOT_STEPPING_YET, RankContext};
use crate::services::Services;

/// It runs on a thread of its own, and may wait for the GIL, a disk or [`RankContext::at_boundary`].
fn answer(context: &RankContext, services: &Services, query: Query) -> Result<Value, String> {
    match query {
        _ if context.is_closing() => Err("it is exiting".to_owned()),
        Query::Watch(_) | Query::Inspect(_) if context.is_provisional => {
            Err(NOT_STEPPING_YET.to_owned())
        }
        Query::Watch(query) => watchpoints::answer(context, &services.watchpoints, query),
        Query::History { is_trusted } => Ok(json!(history::answer(context, is_trusted)?)),
        Query::Inspect(inspection) => Ok(json!(inspect::answer(context, inspection)?)),
    }
}

/// Has `message` answered, if it is a question. It waits for nothing, so the state may be locked.
pub fn receive(context: &Arc<RankContext>, services: &Services, message: &Message) {
    let (theirs, id) = (context.clone(), message.id.clone());
    match &message.command {
        Command::Stacks { why } => {
            let why = why.clone();
            context.spawn("dyn-prof-stacks", move || stacks::save(&theirs, id, why));
        }
        Command::Query(query) => {
            let (services, query) = (services.clone(), query.clone());
            context.spawn("dyn-prof-query", move || reply(&theirs, &services, &id, query));
        }
        _ => {}
    }
}

fn reply(context: &RankContext, services: &Services, id: &Id, query: Query) {
    let result = catch_unwind(AssertUnwindSafe(|| answer(context, services, query)))
        .unwrap_or_else(|_| Err("dyn_prof panicked; please report this".to_owned()));
    let (rank, token) = (context.placement().rank, context.member.token());
    let reply = Reply { label: Label { format: FORMAT, id: id.clone(), rank, token }, result };
    if let Err(error) = ReplyStore::Replies.put(&context.control, id, rank, &reply) {
        context.log.error(format!("cannot answer the query {id}: {error}"));
    }
}
