//! What tasks, queries and services may use of their rank. It knows none of them.

mod boundaries;
mod boundary_calls;
mod callbacks;
mod collectives;
mod journal;
mod number_names;
mod peers;
mod pending;
mod sample;
mod shortages;
mod state;
mod survey;
mod waits;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::segment::{Member, Segment};
use dyn_prof_os::host;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::receipt::Receipt;
use parking_lot::{Condvar, Mutex};

pub use self::boundaries::Boundaries;
use self::callbacks::Callbacks;
pub use self::collectives::{Collectives, Queued};
pub use self::journal::Journal;
pub use self::peers::was_cut_off;
use self::shortages::Shortages;
pub use self::state::RankState;
use self::waits::Waits;
use crate::backend::{Backend, Placement};
use crate::capture::{CollectiveCounts, RankHandle};
use crate::controller::{Now, StopReason};
use crate::exit_timeouts::{RECEIPT_GRACE, sigterm_timeout};
use crate::log::Log;
use crate::markers::MarkerRecorder;
use crate::options::Options;
use crate::runtime::Runtime;
use crate::sigterm;

/// Why a provisional rank refuses a request.
pub const NOT_STEPPING_YET: &str =
    "it has yet to begin its first step; ask again then, or see where it is with `dyn-prof stacks`";

pub struct RankContext {
    /// Whether the process has only joined until its first step, and takes no captures.
    pub is_provisional: bool,
    pub control: ControlDir,
    pub workdir: PathBuf,
    pub member: Arc<Member>,
    pub backend: Arc<dyn Backend>,
    pub runtime: Arc<dyn Runtime>,
    pub log: Arc<Log>,
    pub markers: &'static MarkerRecorder,
    pub boundaries: Boundaries,
    pub journal: Journal,
    pub shortages: Shortages,
    /// Never held across a call to the runtime or a disk. See [`update`](Self::update).
    pub state: Mutex<RankState>,
    /// Wakes a paused thread when the state has changed.
    pub changed: Condvar,
    /// Set once no new request is accepted.
    pub closing: AtomicBool,
    /// Set once the threads must end.
    pub closed: AtomicBool,
    /// Saves the captures between SIGTERM and the process's death.
    pub on_sigterm: OnceLock<Arc<dyn Fn() + Send + Sync>>,
    /// The segment's generation that the state has caught up with.
    seen: AtomicU32,
    /// See [`RankState::wake_step`].
    wake_step: AtomicU64,
    io_work: mpsc::Sender<IoWork>,
    asking: survey::Asking,
    waits: Waits,
    pub callbacks: Callbacks,
}

/// Short work for the rank's I/O thread, which does it in order.
pub enum IoWork {
    /// Write the receipt of a request that has no files.
    Answer(Box<Receipt>),
    Run(Box<dyn FnOnce() + Send>),
    Quit,
}

impl RankContext {
    /// Takes a slot in the segment of `control`, as a rank that is in `step`.
    pub fn join(
        control: ControlDir,
        Options { backend, runtime, is_provisional, .. }: Options,
        markers: &'static MarkerRecorder,
        io_work: mpsc::Sender<IoWork>,
        step: u64,
    ) -> io::Result<Self> {
        let placement = Placement::from_environment();
        let log = Arc::new(Log::open(control.clone(), placement.rank, is_provisional)?);
        let mut state = RankState::new(placement, is_provisional);
        let member = Arc::new(Member::join(&control, state.record())?);
        member.jump_to(step, host::now_ns());
        state.cursor = member.joined_at();
        Ok(Self {
            is_provisional,
            workdir: std::env::current_dir().unwrap_or_else(|_| control.path().to_owned()),
            control,
            member,
            backend,
            runtime,
            log,
            markers,
            boundaries: Boundaries::default(),
            journal: Journal::default(),
            shortages: Shortages::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            closing: false.into(),
            closed: false.into(),
            on_sigterm: OnceLock::new(),
            seen: 0.into(),
            wake_step: 0.into(),
            io_work,
            asking: survey::Asking::default(),
            waits: Waits::default(),
            callbacks: Callbacks::default(),
        })
    }

    /// Whether the boundary before `step` needs more than to be counted.
    #[inline]
    pub fn needs_attention(&self, step: u64) -> bool {
        self.member.segment().generation() != self.seen.load(Acquire)
            || step >= self.wake_step.load(Relaxed)
    }

    /// Changes the state, and publishes what follows from that.
    pub fn update<T>(&self, change: impl FnOnce(&mut RankState) -> T) -> T {
        let mut state = self.state.lock();
        let (was_held, held_before) = (state.is_paused(), state.clock.total_held);
        let result = change(&mut state);
        if was_held {
            self.member.excuse(state.clock.total_held.saturating_sub(held_before));
            self.changed.notify_all();
        }
        self.guard_receipts(&state);
        self.wake_step.store(if self.is_preempted() { 0 } else { state.wake_step() }, Relaxed);
        self.seen.store(state.cursor, Release); // pairs with `needs_attention`
        state.publish(&self.member);
        result
    }

    /// Where the rank is, on a clock that stands still during its pauses.
    pub fn now(&self, state: &RankState, step: u64) -> Now {
        Now {
            step,
            skipped: 0,
            time: state.clock.running_time(steady_time()),
            wall_time: host::wall_time(),
            step_time: self.member.step_time(),
            exporting: state.is_exporting(),
        }
    }

    /// The step that the rank is in.
    pub fn step(&self) -> u64 {
        self.member.step()
    }

    pub fn segment(&self) -> &Segment {
        self.member.segment()
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Acquire)
    }

    pub fn placement(&self) -> Placement {
        self.state.lock().placement()
    }

    /// Asks the backend for the rank, until it knows.
    pub fn find_placement(&self) {
        if self.state.lock().is_placed {
            return;
        }
        if let Some(placement) = self.backend.placement() {
            self.update(|state| {
                state.place(placement);
                state.is_placed = true;
            });
        }
    }

    /// For how long the rank has been in its step, or zero if it is paused.
    pub fn in_step(&self) -> Duration {
        if self.state.lock().is_paused() { Duration::ZERO } else { self.member.in_step() }
    }

    /// How long a step must last before the job counts as no longer stepping.
    pub fn stall_time(&self) -> Duration {
        self.member.step_time().unwrap_or_default().saturating_mul(5).max(Duration::from_secs(2))
    }

    /// Whether its captures have been told to end, since the process is about to die.
    pub fn is_preempted(&self) -> bool {
        self.is_closing() && sigterm::is_dying()
    }

    /// Defers SIGTERM for as long as a request in `state` has no receipt, and no longer.
    pub fn guard_receipts(&self, state: &RankState) {
        if self.closed.load(Acquire) {
            return;
        }
        if state.receipts.is_empty() && state.controller.open_requests().next().is_none() {
            return sigterm::stop_deferring();
        }
        if let Some(save) = self.on_sigterm.get().cloned() {
            sigterm::defer(
                || sigterm_timeout(u64::MAX).saturating_add(RECEIPT_GRACE),
                move || save(),
            );
        }
    }

    pub fn send_io(&self, work: IoWork) {
        let _ = self.io_work.send(work);
    }

    /// Runs `work` on a new thread, since in a hung job the I/O thread may be hung too.
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) {
        if let Err(error) = host::spawn(name, work) {
            self.log.error(format!("cannot start the thread {name}: {error}"));
        }
    }
}

impl RankHandle for RankContext {
    fn step(&self) -> u64 {
        self.member.step()
    }

    fn world_size(&self) -> Option<u32> {
        self.placement().world_size
    }

    fn collective_timeout(&self) -> Option<Duration> {
        self.backend.collective_timeout()
    }

    fn collective_counts(&self) -> CollectiveCounts {
        self.runtime.collective_counts()
    }

    fn is_closing(&self) -> bool {
        self.is_closing()
    }

    fn cut_short(&self, id: &Id, reason: StopReason) {
        self.update(|state| {
            if state.controller.is_running(id) {
                state.controller.cut_short(reason);
            }
        });
    }
}

pub fn steady_time() -> Duration {
    Duration::from_nanos(host::now_ns())
}
