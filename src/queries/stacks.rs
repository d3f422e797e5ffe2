//! What this rank's threads are doing. Unlike other replies these are kept, since a trigger may ask.

use std::time::Duration;

use dyn_prof_monitor::replies::ReplyStore;
use dyn_prof_monitor::retention::prune_stacks;
use dyn_prof_os::host;
use dyn_prof_protocol::FORMAT;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::stacks::RankStacks;
use dyn_prof_protocol::status::millis;

use crate::context::RankContext;

pub fn save(context: &RankContext, id: Id, why: Option<String>) {
    let threads = context.runtime.threads();
    let stepping = (context.boundaries.thread().0, context.glance());
    let stacks = RankStacks {
        format: FORMAT,
        id,
        why,
        rank: context.placement().rank,
        host: host::name().to_owned(),
        pid: std::process::id(),
        token: context.member.token(),
        step: context.step(),
        in_step_ms: millis(context.member.in_step()),
        error: threads.as_ref().err().map(ToString::to_string),
        threads: threads.unwrap_or_default(),
        stepping,
        workers: context.runtime.workers(),
        // That holds the GIL for a while, which a rank that is at work would feel.
        process_groups: context.groups(context.member.in_step() > Duration::from_secs(1)),
        stopped_ranks: context.stopped_ranks(),
    };
    match ReplyStore::Stacks.put(&context.control, &stacks.id, stacks.rank, &stacks) {
        Ok(path) => context.log.info(format!("saved {}", path.display())),
        Err(error) => context.log.error(format!("cannot save stacks: {error}")),
    }
    let _ = prune_stacks(&context.control, &stacks.id);
}
