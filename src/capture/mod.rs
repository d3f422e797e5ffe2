//! One capture on one rank: what its probe may use, its recording, and its files.

mod backlog;
mod memory_budget;
mod results;
mod scratch;
mod spool;
mod throttle;
mod time_budget;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::CaptureSpec;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::status::millis;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) use self::backlog::{
    BACKLOG_SHARE, Backlog, Claim, DISK_STALL_TIMEOUT, Quota, SLOW_DISK,
};
pub(crate) use self::memory_budget::{MemoryBudget, Usage};
use self::results::Destination;
pub(crate) use self::results::{keep_raw_trace, spare_dir};
pub(crate) use self::scratch::{Scratch, sweep as sweep_scratch};
pub(crate) use self::spool::Spool;
pub(crate) use self::throttle::OUT_OF_TIME;
pub use self::throttle::{HoldGuard, Throttle};
pub use self::time_budget::CollectiveCounts;
pub(crate) use self::time_budget::Work;
use crate::controller::{ProfilerOptions, QueuedRequest, StopReason};

/// What a capture needs of the rank that records it, which is a layer above.
pub(crate) trait RankHandle: Send + Sync {
    fn step(&self) -> u64;
    fn world_size(&self) -> Option<u32>;
    fn collective_timeout(&self) -> Option<Duration>;
    fn collective_counts(&self) -> CollectiveCounts;
    /// Whether the rank is leaving its job, at exit or after SIGTERM.
    fn is_closing(&self) -> bool;
    /// Has the capture `id` end at its next chance, if it still runs.
    fn cut_short(&self, id: &Id, reason: StopReason);
}

/// A capture, as its [`Probe`](crate::Probe) sees it. Clones are the same capture.
#[derive(Clone)]
pub struct Capture {
    pub(crate) queued: Arc<QueuedRequest>,
    pub(crate) options: ProfilerOptions,
    pub(crate) rank: u32,
    /// The path that its trace must have, if its sender was told one.
    pub(crate) promised_path: Option<PathBuf>,
    pub(crate) control: ControlDir,
    pub(crate) workdir: PathBuf,
    /// Weak, since hooks that are never removed may keep the capture for good.
    pub(crate) handle: Weak<dyn RankHandle>,
    pub(crate) state: Arc<CaptureState>,
}

#[derive(Default)]
pub(crate) struct CaptureState {
    pub ends_within_step: AtomicBool,
    pub is_too_large: AtomicBool,
    /// Set while its task knows that it has recorded nothing of the present step.
    pub is_step_empty: AtomicBool,
    pub scratch: Mutex<Option<Scratch>>,
    pub warnings: Mutex<Vec<String>>,
    /// What went wrong outside the probe's calls.
    pub stop_reason: Mutex<Option<StopReason>>,
    request: OnceLock<Value>,
    /// The most bytes that its probe can have recorded, if that is known.
    recording_bound: OnceLock<Box<dyn Fn() -> u64 + Send + Sync>>,
    destination: Mutex<Destination>,
    stall: Mutex<Duration>,
    finalizer: Mutex<Option<Finalizer>>,
}

/// Waits for results other than a trace, and puts them in the receipt.
type Finalizer = Box<dyn FnOnce(&mut Receipt) + Send>;

impl Capture {
    /// The id of its request.
    pub fn id(&self) -> &str {
        self.queued.id.as_str()
    }

    /// The rank that records it.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Its request, with every key of `profiler_config.json` filled in.
    pub fn request(&self) -> &Value {
        self.state.request.get_or_init(|| json!(self.spec().request))
    }

    /// Where the probe may write a Chrome trace, plain or compressed: a file on a local disk.
    ///
    /// dyn_prof checks it, adds the markers and the metadata, and moves it to the results.
    pub fn trace_path(&self) -> io::Result<PathBuf> {
        self.in_scratch(Scratch::TRACE)
    }

    /// A directory for files in the profiler's own format. It is copied to `rank<R>.files`.
    pub fn attachments_dir(&self) -> io::Result<PathBuf> {
        let dir = self.in_scratch(Scratch::ATTACHMENTS)?;
        std::fs::create_dir_all(&dir).map(|()| dir)
    }

    /// A path in the scratch directory, which is made when it is first needed.
    pub(crate) fn in_scratch(&self, name: &str) -> io::Result<PathBuf> {
        let mut slot = self.state.scratch.lock();
        let scratch = slot.take().filter(Scratch::exists).map_or_else(|| self.new_scratch(), Ok)?;
        Ok(slot.insert(scratch).path(name))
    }

    fn new_scratch(&self) -> io::Result<Scratch> {
        /// The least and the most room that a raw trace is expected to need.
        const ROOM: (u64, u64) = (64 << 20, 1 << 30);
        let bytes = self.recording_bound().unwrap_or_default().clamp(ROOM.0, ROOM.1);
        Scratch::new(&self.control, bytes, |text| self.warn(text))
    }

    /// That path, if the probe wrote anything there.
    pub(crate) fn written(&self, name: &str) -> Option<PathBuf> {
        self.state.scratch.lock().as_ref().map(|it| it.path(name)).filter(|path| path.exists())
    }

    /// Adds a warning to the receipt.
    pub fn warn(&self, text: impl Into<String>) {
        let (text, mut warnings) = (text.into(), self.state.warnings.lock());
        if warnings.len() < 32 && !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// Has `finalizer` run on the thread that finishes it, whatever comes of the probe.
    pub(crate) fn on_finish(&self, finalizer: impl FnOnce(&mut Receipt) + Send + 'static) {
        *self.state.finalizer.lock() = Some(Box::new(finalizer));
    }

    /// Runs its finalizer, and puts in `receipt` why it ended early, if it did.
    pub(crate) fn finalize(&self, receipt: &mut Receipt) {
        let finalizer = self.state.finalizer.lock().take();
        if let Some(finalizer) = finalizer {
            finalizer(receipt);
        }
        if let Some(StopReason(outcome, reason)) = self.state.stop_reason.lock().take()
            && receipt.reason.as_ref() != Some(&reason)
        {
            receipt.downgrade(outcome, reason);
        }
    }

    /// Lets go of its directories, and moves its warnings and its stall to `receipt`.
    pub(crate) fn close(&self, receipt: &mut Receipt) {
        drop(self.state.scratch.lock().take());
        drop(std::mem::take(&mut *self.state.destination.lock()));
        receipt.warnings.append(&mut self.state.warnings.lock());
        receipt.stall_ms = millis(*self.state.stall.lock());
    }

    pub(crate) fn is_ending_early(&self) -> bool {
        self.state.stop_reason.lock().is_some()
    }

    pub(crate) fn spec(&self) -> &CaptureSpec {
        &self.queued.spec
    }

    pub(crate) fn recording_bound(&self) -> Option<u64> {
        self.state.recording_bound.get().map(|bytes| bytes())
    }
}

/// For the Python package's own probes.
#[doc(hidden)]
impl Capture {
    /// Has it end at its next boundary, and not as done. Any thread may call this.
    pub fn end_early(&self, outcome: Outcome, reason: impl Into<String>) {
        let stop_reason =
            self.state.stop_reason.lock().get_or_insert(StopReason(outcome, reason.into())).clone();
        if let Some(rank) = self.handle.upgrade() {
            rank.cut_short(&self.queued.id, stop_reason);
        }
    }

    /// Adds to the receipt's `stall_ms` a time for which another thread held the job.
    pub fn add_stall(&self, time: Duration) {
        *self.state.stall.lock() += time;
    }

    /// What its profiler must record, for itself and for the captures that will take that over.
    pub fn profiler_options(&self) -> Value {
        json!(self.options)
    }

    /// Whether it is being stopped in the middle of a step, where the job may be doing anything.
    pub fn ends_within_step(&self) -> bool {
        self.state.ends_within_step.load(Relaxed)
    }

    /// Whether its recording must be dropped, as finishing would take far more memory than it may.
    pub fn is_too_large(&self) -> bool {
        self.state.is_too_large.load(Relaxed)
    }

    /// Says how many bytes its probe can have recorded. The rest of the process's growth is then the
    /// job's own, which finishing does not multiply.
    pub fn bound_recording(&self, bytes: impl Fn() -> u64 + Send + Sync + 'static) {
        let _ = self.state.recording_bound.set(Box::new(bytes));
    }
}
