//! Ending a job after a hit, without the update that would write the damage into its weights.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use dyn_prof_monitor::segment::LinkState;
use dyn_prof_monitor::snapshot::Snapshot;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::pause::Control;
use dyn_prof_protocol::status::RankStatus;
use parking_lot::Mutex;

use super::SIGNAL_TICK;
use super::discard::Discard;
use crate::context::{RankContext, RankState};
use crate::services::broadcast::{broadcast, deliver, has_ranks_elsewhere, in_background};

/// How long the ranks have to get ready to skip an update.
const READY_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Terminator {
    context: Arc<RankContext>,
    /// Locked after the rank's state, and changed only with that.
    discard: Arc<Mutex<Discard>>,
}

impl Terminator {
    pub fn new(context: &Arc<RankContext>) -> Self {
        Self { context: context.clone(), discard: Arc::default() }
    }

    pub(super) fn receive(&self, state: &mut RankState, control: &Control) {
        self.edit(state, |discard| discard.receive(control));
        if matches!(control, Control::Discard { .. }) {
            // The job's own thread may not stop again before its optimizer.
            let this = self.clone();
            self.context.spawn("dyn-prof-discard", move || this.guard_updates());
        }
    }

    pub(super) fn edit(&self, state: &mut RankState, change: impl FnOnce(&mut Discard)) {
        let mut discard = self.discard.lock();
        change(&mut discard);
        state.wake_at("discard", discard.first_step());
    }

    /// Ends all ranks at one boundary, with status 0, and has them skip the updates until then. If
    /// it cannot reach them all, it ends none.
    ///
    /// It waits for them to get that, since they get this rank's gradients once it goes on.
    pub fn terminate_all(&self, why: &str) {
        let (step, why) = (self.context.step(), why.to_owned());
        if self.discard.lock().is_final_from(step) {
            return;
        }
        let (sending, sent) = mpsc::channel::<()>();
        let this = self.clone();
        in_background(&self.context, "the job was not terminated", move |_| {
            let _sending = sending;
            this.send_terminate(step, why)
        });
        let timeout = self.context.backend.collective_timeout();
        let end = Instant::now() + timeout.map_or(READY_TIMEOUT, |it| READY_TIMEOUT.min(it / 4));
        let _ = self.context.runtime.wait(&mut move || {
            sent.recv_timeout(SIGNAL_TICK) == Err(RecvTimeoutError::Timeout) && Instant::now() < end
        });
    }

    fn send_terminate(&self, step: u64, why: String) -> io::Result<()> {
        let is_spread = has_ranks_elsewhere(&self.context);
        let tell = |control| {
            let command = Command::Control(control);
            if is_spread {
                return deliver(&self.context, Message::new(command));
            }
            broadcast(&self.context, command);
            Ok(())
        };
        if is_spread {
            if self.context.segment().link().state() != LinkState::Up {
                return Err(io::Error::other("some ranks are absent, or share no store with this"));
            }
            tell(Control::RollCall)?;
        }
        tell(Control::discard(step, step))?;

        let is_ready = |rank: &RankStatus| rank.record.pause_state.guards_updates;
        let are_all_ready = || match is_spread {
            true => Snapshot::take_all(&self.context.control).ranks().all(is_ready),
            false => self.context.segment().ranks().iter().all(is_ready),
        };
        let started = Instant::now();
        while !are_all_ready() {
            if started.elapsed() > READY_TIMEOUT {
                let text = format!("some ranks may have applied the update of step {step}");
                self.context.log.error(&text);
                break;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        tell(Control::Terminate { code: 0, at: None, why })
    }

    /// Has the runtime skip updates in the steps that were named, and in no other. A rank that has
    /// yet to reach the first is ready too, since it comes here at that boundary.
    pub(super) fn guard_updates(&self) {
        let (is_ordered, is_due, was_ready) = {
            let (state, discard) = (self.context.state.lock(), self.discard.lock());
            let is_due = discard.covers(self.context.step());
            (discard.first_step().is_some(), is_due, state.pause_state.guards_updates)
        };
        let is_over = was_ready && !is_ordered;
        if (is_due || is_over)
            && let Err(error) = self.context.runtime.guard_updates(is_due)
        {
            self.context.log.error(format!("cannot skip the optimizer's update: {error}"));
            if is_due {
                return;
            }
        }
        if is_ordered != was_ready {
            self.context.update(|state| state.pause_state.guards_updates = is_ordered);
        }
    }

    pub(super) fn stop_discarding(&self) {
        self.context.update(|state| self.edit(state, |it| *it = Discard::default()));
        self.guard_updates();
    }
}
