//! Commands that a rank gives to its whole job.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::pause::Control;

use crate::context::RankContext;

/// How long the ranks have to receive a message: a few of the longest intervals between polls.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Sends `command` to all the job's ranks, as `dyn-prof` would. It waits for nothing.
pub fn broadcast(context: &Arc<RankContext>, command: Command) {
    let message = Message::new(command);
    // A capture must pass the monitor, which checks the quota.
    let is_posted =
        matches!(message.command, Command::Control(_)) && context.segment().post(&message).is_ok();
    if !is_posted || has_ranks_elsewhere(context) {
        in_background(context, "a command may not have reached every rank", |context| {
            deliver(context, message)
        });
    }
}

pub fn has_ranks_elsewhere(context: &RankContext) -> bool {
    let here = context.segment().ranks().len();
    context.placement().world_size.is_some_and(|size| size as usize > here)
}

pub fn in_background(
    context: &Arc<RankContext>,
    failure: &'static str,
    work: impl FnOnce(&Arc<RankContext>) -> io::Result<()> + Send + 'static,
) {
    let theirs = context.clone();
    context.spawn("dyn-prof-broadcast", move || {
        if let Err(error) = work(&theirs) {
            theirs.log.error(format!("{failure}: {error}"));
        }
    });
}

/// Puts `message` in the inbox, and waits until every rank has received it.
pub fn deliver(context: &RankContext, message: Message) -> io::Result<()> {
    let (id, mut job) = (message.id.clone(), Snapshot::take_all(&context.control));
    let is_roll_call = message.command == Command::Control(Control::RollCall);
    if is_roll_call && !job.status().absent_ranks().is_empty() {
        return Err(io::Error::other("some of its ranks are absent"));
    }
    let mut missing: Vec<_> = job.ranks().map(|rank| rank.token).collect();
    let (sent, started) = (job.send(message)?, Instant::now());
    while !missing.is_empty() && started.elapsed() < DELIVERY_TIMEOUT {
        std::thread::sleep(POLL_INTERVAL);
        job = job.retake();
        let is_excused = |token| !is_roll_call && job.rank(token).is_none();
        missing.retain(|&token| !job.has_received(token, &id) && !is_excused(token));
    }
    sent.withdraw();
    if missing.is_empty() {
        return Ok(());
    }
    Err(io::Error::other(
        "some ranks did not hear it; hosts that share no directory need DYN_PROF_SECRET",
    ))
}
