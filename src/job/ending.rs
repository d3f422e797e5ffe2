//! Ending a job after a hit, without the update that would write the damage into its weights.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use dyn_prof_monitor::segment::LinkState;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::pause::Control;
use dyn_prof_protocol::status::RankStatus;

use super::Job;
use super::holding::SIGNAL_TICK;
use crate::controller::Discard;
use crate::log::Level;

/// How long the ranks have to get ready to skip an update.
const PATIENCE: Duration = Duration::from_secs(15);
const LOOK: Duration = Duration::from_millis(20);

impl Job {
    /// Ends all ranks at one boundary, with status 0, and has them skip the updates until then. If
    /// it cannot reach them all, it ends none.
    ///
    /// It waits for them to hear, since they get this rank's gradients once it goes on.
    pub fn terminate_all(&self, why: &str) {
        let (step, why) = (self.member.step(), why.to_owned());
        if self.desk.lock().discard.is_final_from(step) {
            return;
        }
        let (telling, told) = mpsc::channel::<()>();
        self.in_background("the job was not terminated", move |job| {
            let _telling = telling;
            job.order_end(step, why)
        });
        let timeout = self.backend.collective_timeout();
        let end = Instant::now() + timeout.map_or(PATIENCE, |it| PATIENCE.min(it / 4));
        let _ = self.backend.wait(&mut move || {
            told.recv_timeout(SIGNAL_TICK) == Err(RecvTimeoutError::Timeout) && Instant::now() < end
        });
    }

    fn order_end(&self, step: u64, why: String) -> io::Result<()> {
        let is_spread = self.has_ranks_elsewhere();
        let tell = |control| {
            let command = Command::Control(control);
            if is_spread {
                return self.deliver(Message::new(command));
            }
            self.announce(command);
            Ok(())
        };
        if is_spread {
            if self.member.segment().link().state() != LinkState::Up {
                return Err(io::Error::other("some ranks are absent, or share no store with this"));
            }
            tell(Control::RollCall)?;
        }
        tell(Control::discard(step, step))?;

        let is_ready = |rank: &RankStatus| rank.record.pause_state.guards_updates;
        let are_all_ready = || match is_spread {
            true => Snapshot::take_all(&self.control).ranks().all(is_ready),
            false => self.member.segment().ranks().iter().all(is_ready),
        };
        let started = Instant::now();
        while !are_all_ready() {
            if started.elapsed() > PATIENCE {
                let text = format!("some ranks may have applied the update of step {step}");
                self.log.write(Level::Error, &text);
                break;
            }
            std::thread::sleep(LOOK);
        }
        tell(Control::Terminate { code: 0, at: None, why })
    }

    /// Has the backend skip updates in the steps that were named, and in no other. A rank that has
    /// yet to reach the first is ready too, since it comes here at that boundary.
    pub(super) fn guard_updates(&self) {
        let (is_ordered, is_due, was_ready) = {
            let desk = self.desk.lock();
            let is_due = desk.discard.covers(self.member.step());
            (desk.discard.is_ordered(), is_due, desk.guards_updates)
        };
        let is_over = was_ready && !is_ordered;
        if (is_due || is_over)
            && let Err(error) = self.backend.guard_updates(is_due)
        {
            self.log.write(Level::Error, &format!("cannot skip the optimizer's update: {error}"));
            if is_due {
                return;
            }
        }
        if is_ordered != was_ready {
            self.at_desk(|desk| desk.guards_updates = is_ordered);
        }
    }

    pub(super) fn stop_discarding(&self) {
        self.at_desk(|desk| desk.discard = Discard::default());
        self.guard_updates();
    }
}
