//! A process as a rank of its job. It reads messages, hands them to the controller, the queries
//! and the services, and drives the tasks' probes.
//!
//! | Thread | Work | May wait for |
//! |---|---|---|
//! | the job's own ([`Stepper`]) | boundaries, and the probe's short calls | nothing but a pause |
//! | [`message_loop`] | messages, the monitor's election, limits | nothing |
//! | [`io_worker`] | receipts of requests that never ran, and a job that has stopped stepping | disk, runtime |
//! | one per finished capture ([`delivery`]) | export, check, results and receipt | disk, runtime |
//! | one per request that the monitor could not check ([`admission`]) | checking its directory | disk |
//! | a few after SIGTERM ([`preemption`]) | ending the captures | disk, runtime |

mod active;
mod admission;
mod connector;
mod delivery;
mod io_worker;
mod lifecycle;
mod message_loop;
pub mod overlap;
pub mod preemption;
mod profiler;
mod receipts;
mod stepper;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;

use dyn_prof_monitor::admission::Admission;
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::public_status::{self, Status};
use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::status::{JobStatus, RankStatus, millis};
use parking_lot::Mutex;

use self::profiler::Profiler;
pub use self::stepper::Stepper;
use crate::context::{Context, RankState};
use crate::queries;
use crate::services::Services;

/// How a rank's other threads reach its [`Stepper`], which the job's own thread may be using.
pub trait StepperLock: Sync {
    /// Calls [`Stepper::poll_capture`], unless the stepper is in use.
    fn poll_capture(&self);
    /// Runs `work`, unless another thread is stuck with the stepper.
    fn try_with_stepper(&self, work: fn(&mut Stepper));
}

pub struct Rank {
    pub context: Arc<Context>,
    pub services: Services,
    stepper: &'static dyn StepperLock,
    profiler: Profiler,
    admission: Arc<Admission>,
    config: PathBuf,
    /// For the threads that it starts.
    this: Weak<Self>,
    /// Where to send the receipts that the job's own code waits for.
    awaited: Mutex<HashMap<Id, mpsc::Sender<Receipt>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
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
        match &message.command {
            Command::Stacks { why } => {
                queries::save_stacks(&self.context, &message.id, why.clone())
            }
            Command::Query(query) => {
                queries::reply(&self.context, &self.services, &message.id, query.clone())
            }
            _ if is_closing => {}
            _ => self.services.each(|service| service.receive(state, &message)),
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
            dir: job.dir,
            poll_interval_ms: job.poll_interval_ms,
            last_error: job.last_error,
            ..JobStatus::default()
        });
        public_status::rank(rank.allow_for_pause(), job.as_ref())
    }
}
