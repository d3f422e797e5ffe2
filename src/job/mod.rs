//! A process's stay in a job: what its threads share.
//!
//! | Thread | Work | May wait for |
//! |---|---|---|
//! | the job's own ([`Stepper`]) | boundaries, and the probe's short calls | nothing but a pause ([`holding`]) |
//! | [`agent`] | messages, the monitor's election, limits | nothing |
//! | [`clerk`] | receipts of requests that never ran, and a job that has stopped stepping | disk, backend |
//! | one per finished capture | export, check, results and receipt | disk, backend |
//! | one per profile with stacks | sampling them | nothing |
//! | one per command to [`announce`] | sending it to the other ranks | disk |
//! | one per order to skip updates ([`ending`]) | installing the hook | backend |
//! | one per request that the monitor could not judge ([`admitting`]) | checking its directory | disk |
//! | one per request for [`stacks`] | reading and saving them | disk |
//! | a few after SIGTERM ([`preemption`]) | ending the captures | disk, backend |
//! | one per [query](queries) | answering it | disk, backend, the job's own |

mod admitting;
mod agent;
mod announce;
mod clerk;
mod connector;
mod desk;
mod ending;
mod errands;
mod holding;
mod inspect;
mod limits;
pub mod overlap;
mod peers;
pub mod preemption;
mod queries;
mod stacks;
mod stay;
mod stepper;
mod watching;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use dyn_prof_monitor::admission::Admission;
use dyn_prof_monitor::control::{ControlDir, write_receipt_in};
use dyn_prof_monitor::segment::Member;
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{Command, Message};
use dyn_prof_protocol::pause::Control;
use dyn_prof_protocol::public_status;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::status::{JobStatus, RankStatus, millis};
use dyn_prof_protocol::text::shortened;
use parking_lot::{Condvar, Mutex};

use self::clerk::Chore;
use self::desk::Desk;
pub use self::inspect::InspectRequest;
pub use self::stay::exit_timeout;
pub use self::stepper::Stepper;
use crate::capture::{Profiler, spare_dir};
use crate::controller::{Action, Now, StopReason};
use crate::log::{Level, Log};
use crate::process::Process;
use crate::watch::Watchpoints;
use crate::{Backend, Placement, Status};

pub struct Job {
    pub process: &'static Process,
    pub control: ControlDir,
    pub workdir: PathBuf,
    pub member: Arc<Member>,
    pub backend: Arc<dyn Backend>,
    pub log: Arc<Log>,
    pub watch: Watchpoints,
    pub profiler: Profiler,
    admission: Arc<Admission>,
    config: PathBuf,
    /// For the threads that it starts.
    this: Weak<Self>,
    /// Never held across a call to a backend or a disk.
    desk: Mutex<Desk>,
    /// Wakes a held thread when the desk has changed.
    stirred: Condvar,
    /// The generation that the desk has caught up with.
    seen: AtomicU32,
    /// The first step whose boundary needs the desk.
    wake_step: AtomicU64,
    chores: mpsc::Sender<Chore>,
    /// Where to send the receipts that the job's own code waits for.
    awaited: Mutex<HashMap<Id, mpsc::Sender<Receipt>>>,
    /// Set once no new request is taken on.
    pub closing: AtomicBool,
    /// Set once the threads must end.
    closed: AtomicBool,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Job {
    /// Whether the boundary before `step` needs more than to be counted.
    #[inline]
    fn needs_attention(&self, step: u64) -> bool {
        self.member.segment().generation() != self.seen.load(Acquire)
            || step >= self.wake_step.load(Relaxed)
    }

    /// Changes the desk, and publishes what follows from that.
    fn at_desk<T>(&self, change: impl FnOnce(&mut Desk) -> T) -> T {
        let mut desk = self.desk.lock();
        let (was_held, held_before) = (desk.pauser.is_held(), desk.pauser.total_held());
        let result = change(&mut desk);
        if was_held {
            self.member.excuse(desk.pauser.total_held().saturating_sub(held_before));
            self.stirred.notify_all();
        }
        self.guard_receipts(&desk);
        self.wake_step.store(if self.is_preempted() { 0 } else { desk.wake_step() }, Relaxed);
        self.seen.store(desk.cursor, Release); // pairs with `needs_attention`
        desk.publish(&self.member);
        result
    }

    /// Hands the controller the new messages. `earliest` is the first boundary still to come.
    fn catch_up(&self, desk: &mut Desk, earliest: u64) {
        let (from, head) = (desk.cursor, self.member.segment().generation());
        desk.cursor = head;
        let mut unread = head.wrapping_sub(from);
        for (_, message) in self.member.segment().messages(from, head) {
            unread -= 1;
            self.hear(desk, message, earliest);
        }
        if unread > 0 {
            let text = "requests may have been lost: the shared memory was damaged, or this rank was stopped for long; ask again";
            self.log.write(Level::Warning, text);
        }
    }

    fn hear(&self, desk: &mut Desk, message: Message, earliest: u64) {
        if !message.binds(self.member.token()) || desk.controller.has_received(&message.id) {
            return;
        }
        let is_closing = self.closing.load(Acquire);
        match &message.command {
            Command::Stacks { why } => self.save_stacks(&message.id, why.clone()),
            Command::Query(query) => self.take_query(&message.id, query.clone()),
            _ if is_closing => {}
            Command::Rules(rules) => {
                self.edit_watchpoints(desk, |judge| judge.set_rules(rules.clone()));
            }
            Command::Control(control) => {
                let (id, step) = (message.id.clone(), self.member.step());
                desk.pauser.receive(id, control.clone(), step, steady_time());
                desk.discard.receive(control);
                if matches!(control, Control::Discard { .. }) {
                    // The job's own thread may not stop again before its optimizer.
                    self.aside("dyn-prof-discard", Self::guard_updates);
                }
            }
            _ => {}
        }
        self.take_on(desk, message, |desk, message| desk.controller.receive(message, earliest));
        if is_closing {
            self.turn_away(desk);
        }
    }

    /// Answers the requests that wait, in a rank that will take no more steps.
    fn turn_away(&self, desk: &mut Desk) {
        let actions = desk.controller.dismiss(|_| true, self.departure(Outcome::Missed));
        self.send_dismissals(desk, actions);
    }

    /// Passes the dismissals among `actions` to the clerk, and returns the rest.
    fn send_dismissals(&self, desk: &mut Desk, mut actions: Vec<Action>) -> Vec<Action> {
        actions.retain(|action| {
            let Action::Dismiss(queued, stop_reason) = action else { return true };
            let mut receipt = Receipt::new(queued.id.clone(), &queued.spec, desk.controller.rank);
            receipt.fall_short(stop_reason.0, &stop_reason.1);
            desk.owe(&queued.id);
            let _ = self.chores.send(Chore::Answer(Box::new(receipt)));
            false
        });
        actions
    }

    /// Where the rank is, on a clock that stands still during its pauses.
    fn now(&self, desk: &Desk, step: u64) -> Now {
        Now {
            step,
            skipped: 0,
            time: desk.pauser.running_time(steady_time()),
            wall_time: host::wall_time(),
            step_time: self.member.step_time(),
            exporting: desk.is_exporting(),
        }
    }

    pub fn placement(&self) -> Placement {
        self.desk.lock().placement()
    }

    /// Asks the backend for the rank, until it knows.
    fn find_placement(&self) {
        if self.desk.lock().is_placed {
            return;
        }
        if let Some(placement) = self.backend.placement() {
            self.at_desk(|desk| desk.place(placement));
        }
    }

    /// Notes that the backend is free for the next capture.
    pub fn exported(&self, id: &Id, raw_trace: Option<PathBuf>) {
        self.at_desk(|desk| desk.exported(id, raw_trace));
    }

    /// Has the capture `id` end at its next chance, if it still runs.
    pub fn cut_short(&self, id: &Id, stop_reason: StopReason) {
        self.at_desk(|desk| {
            if desk.controller.is_running(id) {
                desk.controller.cut_short(stop_reason);
            }
        });
    }

    /// Writes `receipt`, unless its request has been answered for being overdue.
    pub fn answer(&self, receipt: Receipt) {
        let id = &receipt.id;
        if !self.at_desk(|desk| desk.claim(id)) {
            let text = format!(
                "capture {id} ended after its receipt was written, with {:?}",
                receipt.files
            );
            return self.log.write(Level::Warning, &text);
        }
        for warning in &receipt.warnings {
            self.log.write(Level::Info, &format!("capture {id}: {warning}"));
        }
        let level = match receipt.outcome {
            Outcome::Done | Outcome::Cancelled => Level::Info,
            Outcome::Truncated | Outcome::Missed => Level::Warning,
            Outcome::Failed => Level::Error,
        };
        let reason =
            receipt.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        self.log.write(
            level,
            &format!("capture {id} on rank {}: {}{reason}", receipt.rank, receipt.outcome),
        );

        let error = self.control.write_receipt(&receipt).err().map(|error| {
            let mut text =
                format!("cannot write the receipt of {id} ({}): {error}", receipt.outcome);
            // It is all that says where the results are.
            if !receipt.files.is_empty()
                && let Ok(path) = spare_dir(id).and_then(|dir| write_receipt_in(&dir, &receipt))
            {
                text += &format!("; it is in {} instead", path.display());
            }
            self.log.write(Level::Error, &text);
            shortened(&text, 300)
        });
        self.at_desk(|desk| desk.settle(id, receipt.outcome, error));
        let waiter = self.awaited.lock().remove(id);
        if let Some(waiter) = waiter {
            let _ = waiter.send(receipt);
        }
    }

    /// For how long the rank has been out of reach in its step. One that is held is within reach.
    fn in_step(&self) -> Duration {
        if self.desk.lock().pauser.is_held() { Duration::ZERO } else { self.member.in_step() }
    }

    /// How long a step must last before the job counts as no longer stepping.
    fn stall_time(&self) -> Duration {
        self.member.step_time().unwrap_or_default().saturating_mul(5).max(Duration::from_secs(2))
    }

    pub fn status(&self) -> Status {
        self.find_placement();
        let step = self.member.step();
        let record = self.at_desk(|desk| {
            self.catch_up(desk, step.saturating_add(1));
            desk.record()
        });
        let rank = RankStatus {
            record,
            host: host::name().to_owned(),
            step,
            step_ms: self.member.step_time().map(millis),
            in_step_ms: millis(self.member.in_step()),
            overdue: self.member.is_overdue(),
            ..RankStatus::default()
        };
        let job = self.member.segment().job().map(|job| JobStatus {
            dir: job.dir,
            poll_interval_ms: job.poll_interval_ms,
            last_error: job.last_error,
            ..JobStatus::default()
        });
        public_status::rank(rank.allow_for_pause(), job.as_ref())
    }
}

fn steady_time() -> Duration {
    Duration::from_nanos(host::now_ns())
}
