//! The thread for a rank's short work that may have to wait for a disk or the runtime.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use dyn_prof_monitor::retention::prune_logs;
use dyn_prof_monitor::segment;
use dyn_prof_protocol::status::State;

use super::Rank;
use crate::capture::sweep_scratch;
use crate::context::IoWork;

/// While a request is open, or the rank has yet to step.
const BUSY_TICK: Duration = Duration::from_millis(250);
const IDLE_TICK: Duration = Duration::from_secs(2);

/// Has the thread notice that a request is open.
pub fn wake(rank: &Rank) {
    rank.context.send_io(IoWork::Run(Box::new(|| ())));
}

pub fn run(rank: &Rank, queue: &Receiver<IoWork>) {
    segment::sweep();
    sweep_scratch(&rank.context.control);
    // One rank of each host is enough, while each of a sweep's runs is a job of its own.
    let world_size = rank.context.placement().world_size.unwrap_or(1);
    if world_size <= 1 || rank.context.member.keep_leading() {
        let _ = prune_logs(&rank.context.control, world_size);
    }
    let first_step = rank.context.step();
    loop {
        let is_idle = rank.context.state.lock().controller.status().state == State::Idle
            && rank.context.step() != first_step;
        match queue.recv_timeout(if is_idle { IDLE_TICK } else { BUSY_TICK }) {
            Ok(IoWork::Answer(receipt)) => rank.answer(*receipt),
            Ok(IoWork::Run(work)) => work(),
            Ok(IoWork::Quit) | Err(RecvTimeoutError::Disconnected) => {
                return rank.services.each(|service| service.flush(true));
            }
            Err(RecvTimeoutError::Timeout) => {
                // Once the job steps, it finds its rank by itself.
                if rank.context.step() == first_step {
                    rank.context.find_placement();
                }
                if rank.is_launcher() {
                    rank.spawn("dyn-prof-leave", |rank| rank.stepper.withdraw_launcher());
                }
                check_captures(rank);
            }
        }
        rank.services.each(|service| service.flush(false));
    }
}

fn check_captures(rank: &Rank) {
    let (state, overdue) = rank
        .context
        .update(|state| (state.controller.status().state, state.receipts.overdue(finish_timeout)));
    overdue.into_iter().for_each(|receipt| rank.answer(receipt));
    if state != State::Idle
        && !rank.context.is_preempted()
        && rank.context.in_step() > rank.context.stall_time()
    {
        rank.poll_capture();
    }
}

/// How long a capture that ran for `took` may take to finish: far more than any should.
fn finish_timeout(took: Duration) -> Duration {
    Duration::from_secs(120) + took * 20
}
