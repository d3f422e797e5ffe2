//! A process as a rank of its job. It reads messages, hands them to the controller, the queries
//! and the services, and drives the tasks' probes.

mod active;
mod admission;
mod connector;
mod ending;
mod finish;
mod io_worker;
mod kept_thread;
mod lifecycle;
mod message_loop;
pub mod overlap;
pub mod preemption;
mod provisional;
mod receipts;
mod stepper;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use dyn_prof_monitor::admission::Admission;
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::Message;
use dyn_prof_protocol::public_status::{self, Status};
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::status::{JobStatus, RankStatus, millis};
use parking_lot::Mutex;

pub use self::ending::note_late_ending;
use self::kept_thread::KeptThread;
pub use self::provisional::{EarlyJoin, Grounds};
pub use self::stepper::Stepper;
use crate::context::{RankContext, RankState};
use crate::queries;
use crate::services::Services;

/// How a rank's other threads reach its [`Stepper`], which the job's own thread may be using.
pub trait StepperLock: Sync {
    /// Runs `work`, unless another thread keeps the stepper for longer than `max_wait`.
    fn try_with_stepper(&self, max_wait: Duration, work: fn(&mut Stepper));

    /// Has a provisional rank leave, if it [is a launcher](Rank::is_launcher).
    fn withdraw_launcher(&self);
}

/// A thread that keeps the stepper for this long is stuck with it.
pub const STEPPER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Rank {
    pub context: Arc<RankContext>,
    pub services: Services,
    stepper: &'static dyn StepperLock,
    /// Connected for as long as the process's one profiler is busy with a capture that has stopped.
    profiler: Mutex<Option<mpsc::Receiver<()>>>,
    admission: Arc<Admission>,
    config: PathBuf,
    /// Why it has joined, if it is provisional.
    grounds: Mutex<Option<Grounds>>,
    /// For the threads that it starts.
    this: Weak<Self>,
    /// Where to send the receipts that the job's own code waits for.
    awaited: Mutex<HashMap<Id, mpsc::Sender<Receipt>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    results_thread: KeptThread,
}

impl Rank {
    /// Hands the controller the new messages. `earliest` is the first boundary still to come.
    fn catch_up(&self, state: &mut RankState, earliest: u64) {
        let (from, head) = (state.cursor, self.context.segment().generation());
        state.cursor = head;
        let mut unread = head.wrapping_sub(from);
        for (_, message) in self.context.segment().messages(from, head) {
            unread -= 1;
            self.receive(state, message, earliest);
        }
        if unread > 0 {
            let text = "requests may have been lost: the shared memory was damaged, or this rank was stopped for long; ask again";
            self.context.log.warn(text);
        }
    }

    fn receive(&self, state: &mut RankState, message: Message, earliest: u64) {
        if !message.binds(self.context.member.token()) || state.controller.has_received(&message.id)
        {
            return;
        }
        let is_closing = self.context.is_closing();
        queries::receive(&self.context, &self.services, &message);
        if self.context.is_provisional {
            return self.refuse(state, message, earliest);
        }
        if !is_closing {
            self.services.each(|service| service.receive(state, &message));
        }
        self.accept(state, message, |state, message| state.controller.receive(message, earliest));
        if is_closing {
            self.dismiss_waiting(state);
        }
    }

    fn spawn(&self, name: &str, work: impl FnOnce(&Self) + Send + 'static) {
        let rank = self.this.clone();
        self.context.spawn(name, move || drop(rank.upgrade().inspect(|rank| work(rank))));
    }

    fn poll_capture(&self) {
        self.stepper.try_with_stepper(Duration::ZERO, Stepper::poll_capture);
    }

    pub fn status(&self) -> Status {
        self.context.find_placement();
        let step = self.context.step();
        let record = self.context.update(|state| {
            self.catch_up(state, step.saturating_add(1));
            state.record()
        });
        let rank = RankStatus {
            record,
            host: host::name().to_owned(),
            step,
            step_ms: self.context.member.step_time().map(millis),
            in_step_ms: millis(self.context.member.in_step()),
            overdue: self.context.member.is_overdue(),
            ..RankStatus::default()
        };
        let job = self.context.segment().job().map(|job| JobStatus {
            poll_interval_ms: job.poll_interval_ms,
            last_error: job.last_error,
            ..JobStatus::default()
        });
        let mut status = public_status::rank(rank.allow_for_pause(), job.as_ref());
        // The monitor, which may be another rank, may have yet to describe the job.
        status.dir = Some(self.context.control.path().to_owned());
        status
    }
}
