//! The thread for a rank's small chores that may have to wait for a disk or a backend.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use dyn_prof_monitor::hits::HitWriter;
use dyn_prof_monitor::retention::prune_logs;
use dyn_prof_monitor::segment;
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::status::State;
use dyn_prof_protocol::watchpoint::Hit;

use super::Job;
use crate::capture::sweep_scratch;
use crate::log::Level;

const TICK: Duration = Duration::from_millis(250);
/// The count of hits that were left out can change in every step, on every rank.
const COUNTS_INTERVAL: Duration = Duration::from_secs(10);

pub enum Chore {
    /// Write the receipt of a request that has no files.
    Answer(Box<Receipt>),
    /// Add a hit to the process's file.
    Store(Box<Hit>),
    /// Bring `hits/` back within its bounds.
    MakeRoom,
    Quit,
}

pub fn run(job: &Job, chores: &Receiver<Chore>) {
    segment::sweep();
    sweep_scratch(&job.control);
    // One rank of each host is enough, while each of a sweep's runs is a job of its own.
    let world_size = job.placement().world_size.unwrap_or(1);
    if world_size <= 1 || job.member.keep_leading() {
        let _ = prune_logs(&job.control, world_size);
    }
    let first_step = job.member.step();
    let (mut hits, mut has_lost_hits) = (HitWriter::default(), false);
    let mut counts_due = Instant::now();
    loop {
        match chores.recv_timeout(TICK) {
            Ok(Chore::Answer(receipt)) => job.answer(*receipt),
            Ok(Chore::Store(hit)) => {
                if let Err(error) = hits.append(&job.control, &hit)
                    && !std::mem::replace(&mut has_lost_hits, true)
                {
                    job.log.write(
                        Level::Error,
                        &format!("cannot store hits ({error}), such as {hit}"),
                    );
                }
            }
            Ok(Chore::MakeRoom) => hits.make_room(&job.control),
            Ok(Chore::Quit) | Err(RecvTimeoutError::Disconnected) => {
                save_counts(job, &mut hits);
                return;
            }
            Err(RecvTimeoutError::Timeout) => {
                // Once the job steps, it finds its rank by itself.
                if job.member.step() == first_step {
                    job.find_placement();
                }
                look_after_captures(job);
            }
        }
        if Instant::now() >= counts_due && save_counts(job, &mut hits) {
            counts_due = Instant::now() + COUNTS_INTERVAL;
        }
    }
}

/// Saves the counts of what `hits/` does not hold, and says whether that took the disk.
fn save_counts(job: &Job, hits: &mut HitWriter) -> bool {
    hits.save_missing(&job.control, job.placement().rank, job.watch.left_out()).unwrap_or(true)
}

fn look_after_captures(job: &Job) {
    let (state, overdue) =
        job.at_desk(|desk| (desk.controller.status().state, desk.overdue(max_wait)));
    overdue.into_iter().for_each(|receipt| job.answer(receipt));
    if state != State::Idle && !job.is_preempted() && job.in_step() > job.stall_time() {
        job.process.tend();
    }
}

/// How long a capture that ran for `took` may take to finish: far more than any should.
fn max_wait(took: Duration) -> Duration {
    Duration::from_secs(120) + took * 20
}
