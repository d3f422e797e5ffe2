//! One capture on one rank: what its probe may use, its recording, and its files.

mod backlog;
mod memory_budget;
mod results;
mod scratch;
mod spool;
mod throttle;
mod time_budget;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use dyn_prof_monitor::control::ControlDir;
use dyn_prof_protocol::id::{Id, Token};
use dyn_prof_protocol::message::CaptureSpec;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use dyn_prof_protocol::status::millis;
use parking_lot::Mutex;
use serde_json::Value;

pub(crate) use self::backlog::{Backlog, Claim, DISK_STALL_TIMEOUT, Quota, SLOW_DISK};
pub(crate) use self::memory_budget::{MemoryBudget, Usage};
use self::results::Destination;
pub(crate) use self::results::{keep_raw_trace, spare_dir};
pub(crate) use self::scratch::{Scratch, check as check_scratch, sweep as sweep_scratch};
pub(crate) use self::spool::Spool;
pub(crate) use self::throttle::OUT_OF_TIME;
pub use self::throttle::{Hold, Throttle};
pub use self::time_budget::CollectiveCounts;
pub(crate) use self::time_budget::Work;
use crate::controller::{ProfilerOptions, QueuedRequest, StopReason};

/// What a capture needs of the rank that records it.
pub(crate) trait CaptureContext: Send + Sync {
    fn control(&self) -> &ControlDir;
    fn workdir(&self) -> &Path;
    fn step(&self) -> u64;
    fn world_size(&self) -> Option<u32>;
    fn collective_timeout(&self) -> Option<Duration>;
    fn collective_counts(&self) -> CollectiveCounts;
    /// Whether the rank is leaving its job, at exit or after SIGTERM.
    fn is_closing(&self) -> bool;
    /// Has the capture `id` end at its next chance, if it still runs.
    fn cut_short(&self, id: &Id, reason: StopReason);
    /// See [`Capture::between_steps`].
    fn between_steps(&self, call: Box<dyn FnOnce() + Send>);
}

/// A capture, as its [`Probe`](crate::Probe) sees it. Clones are the same capture.
#[derive(Clone)]
pub struct Capture(Arc<Shared>);

struct Shared {
    queued: Arc<QueuedRequest>,
    request: Value,
    options: ProfilerOptions,
    /// The most bytes that its probe can have recorded, if that is known.
    recording_bound: OnceLock<Box<dyn Fn() -> u64 + Send + Sync>>,
    /// Set if it is being stopped in the middle of a step.
    ends_within_step: AtomicBool,
    /// Set if its recording must be dropped, and not finished.
    is_too_large: AtomicBool,
    rank: u32,
    token: Token,
    /// Weak, since hooks that are never removed may keep the capture for good.
    context: Weak<dyn CaptureContext>,
    scratch: Mutex<Option<Scratch>>,
    destination: Mutex<Destination>,
    warnings: Mutex<Vec<String>>,
    stall: Mutex<Duration>,
    /// What went wrong outside the probe's calls.
    stop_reason: Mutex<Option<StopReason>>,
    finalizer: Mutex<Option<Finalizer>>,
}

/// Waits for results other than a trace, and puts them in the receipt.
type Finalizer = Box<dyn FnOnce(&mut Receipt) + Send>;

impl Capture {
    pub(crate) fn new(
        queued: Arc<QueuedRequest>,
        options: ProfilerOptions,
        rank: u32,
        token: Token,
        context: Weak<dyn CaptureContext>,
    ) -> Self {
        Self(Arc::new(Shared {
            request: serde_json::to_value(&queued.spec.request).unwrap_or_default(),
            queued,
            options,
            recording_bound: OnceLock::new(),
            ends_within_step: false.into(),
            is_too_large: false.into(),
            rank,
            token,
            context,
            scratch: Mutex::default(),
            destination: Mutex::default(),
            warnings: Mutex::default(),
            stall: Mutex::default(),
            stop_reason: Mutex::default(),
            finalizer: Mutex::default(),
        }))
    }

    fn context(&self) -> io::Result<Arc<dyn CaptureContext>> {
        self.0.context.upgrade().ok_or_else(|| io::Error::other("the job has ended"))
    }

    /// The id of its request.
    pub fn id(&self) -> &str {
        self.0.queued.id.as_str()
    }

    /// The rank that records it.
    pub fn rank(&self) -> u32 {
        self.0.rank
    }

    /// Its request, with every key of `profiler_config.json` filled in.
    pub fn request(&self) -> &Value {
        &self.0.request
    }

    /// Where the probe may write a Chrome trace, plain or compressed: a file on a local disk.
    ///
    /// dyn_prof checks it, adds the markers and the metadata, and moves it to the results.
    pub fn trace_path(&self) -> io::Result<PathBuf> {
        self.in_scratch(Scratch::trace_path)
    }

    /// A directory for files in the profiler's own format. It is copied to `rank<R>.files`.
    pub fn attachments_dir(&self) -> io::Result<PathBuf> {
        let dir = self.in_scratch(Scratch::attachments_dir)?;
        std::fs::create_dir_all(&dir).map(|()| dir)
    }

    /// A path in the scratch directory, which is made when it is first needed.
    pub(crate) fn in_scratch(&self, path: fn(&Scratch) -> PathBuf) -> io::Result<PathBuf> {
        let mut slot = self.0.scratch.lock();
        let scratch = slot.take().filter(Scratch::exists).map_or_else(|| self.new_scratch(), Ok)?;
        Ok(path(slot.insert(scratch)))
    }

    fn new_scratch(&self) -> io::Result<Scratch> {
        /// The least and the most room that a raw trace is expected to need.
        const ROOM: (u64, u64) = (64 << 20, 1 << 30);
        let context = self.context()?;
        let bytes = self.recording_bound().unwrap_or_default().clamp(ROOM.0, ROOM.1);
        Scratch::new(context.control(), bytes, |text| self.warn(text))
    }

    /// That path, if the probe wrote anything there.
    pub(crate) fn written(&self, path: fn(&Scratch) -> PathBuf) -> Option<PathBuf> {
        self.0.scratch.lock().as_ref().map(path).filter(|path| path.exists())
    }

    /// Adds a warning to the receipt.
    pub fn warn(&self, text: impl Into<String>) {
        let (text, mut warnings) = (text.into(), self.0.warnings.lock());
        if warnings.len() < 32 && !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// Has it end at its next boundary, and not as done. Any thread may call this.
    #[doc(hidden)]
    pub fn end_early(&self, outcome: Outcome, reason: impl Into<String>) {
        let stop_reason =
            self.0.stop_reason.lock().get_or_insert(StopReason(outcome, reason.into())).clone();
        if let Ok(context) = self.context() {
            context.cut_short(&self.0.queued.id, stop_reason);
        }
    }

    /// Has `finalizer` run on the thread that finishes it, whatever comes of the probe.
    pub(crate) fn on_finish(&self, finalizer: impl FnOnce(&mut Receipt) + Send + 'static) {
        *self.0.finalizer.lock() = Some(Box::new(finalizer));
    }

    /// Runs its finalizer, and puts in `receipt` why it ended early, if it did.
    pub(crate) fn finalize(&self, receipt: &mut Receipt) {
        let finalizer = self.0.finalizer.lock().take();
        if let Some(finalizer) = finalizer {
            finalizer(receipt);
        }
        if let Some(StopReason(outcome, reason)) = self.take_stop_reason()
            && receipt.reason.as_ref() != Some(&reason)
        {
            receipt.fall_short(outcome, reason);
        }
    }

    /// Lets go of its directories, and moves its warnings and its stall to `receipt`.
    pub(crate) fn close(&self, receipt: &mut Receipt) {
        drop(self.0.scratch.lock().take());
        drop(std::mem::take(&mut *self.0.destination.lock()));
        receipt.warnings.append(&mut self.0.warnings.lock());
        receipt.stall_ms = millis(*self.0.stall.lock());
    }

    pub(crate) fn take_stop_reason(&self) -> Option<StopReason> {
        self.0.stop_reason.lock().take()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.0.warnings.lock().clone()
    }

    pub(crate) fn has_scratch(&self) -> bool {
        self.0.scratch.lock().is_some()
    }

    pub(crate) fn queued(&self) -> &Arc<QueuedRequest> {
        &self.0.queued
    }

    pub(crate) fn mark_ends_within_step(&self) {
        self.0.ends_within_step.store(true, Relaxed);
    }

    pub(crate) fn mark_too_large(&self) {
        self.0.is_too_large.store(true, Relaxed);
    }

    pub(crate) fn is_ending_early(&self) -> bool {
        self.0.stop_reason.lock().is_some()
    }

    pub(crate) fn spec(&self) -> &CaptureSpec {
        &self.0.queued.spec
    }

    /// The step that the job is in.
    pub(crate) fn step(&self) -> Option<u64> {
        self.context().ok().map(|context| context.step())
    }

    /// Adds to the receipt's `stall_ms` a time for which another thread held the job.
    #[doc(hidden)]
    pub fn add_stall(&self, time: Duration) {
        *self.0.stall.lock() += time;
    }

    /// Has the job's own thread run `call` between two steps, unless no step ends in time.
    #[doc(hidden)]
    pub fn between_steps(&self, call: impl FnOnce() + Send + 'static) {
        if let Ok(context) = self.context() {
            context.between_steps(Box::new(call));
        }
    }

    /// What its profiler must record, for itself and for the captures that will take that over.
    #[doc(hidden)]
    pub fn profiler_options(&self) -> Value {
        serde_json::to_value(self.0.options).unwrap_or_default()
    }

    /// Whether it is being stopped in the middle of a step, where the job may be doing anything.
    #[doc(hidden)]
    pub fn ends_within_step(&self) -> bool {
        self.0.ends_within_step.load(Relaxed)
    }

    /// Whether finishing its recording would take far more memory than it may.
    #[doc(hidden)]
    pub fn is_too_large(&self) -> bool {
        self.0.is_too_large.load(Relaxed)
    }

    /// Says how many bytes its probe can have recorded. The rest of the process's growth is then the
    /// job's own, which finishing does not multiply.
    #[doc(hidden)]
    pub fn bound_recording(&self, bytes: impl Fn() -> u64 + Send + Sync + 'static) {
        let _ = self.0.recording_bound.set(Box::new(bytes));
    }

    pub(crate) fn recording_bound(&self) -> Option<u64> {
        self.0.recording_bound.get().map(|bytes| bytes())
    }

    pub(crate) fn options(&self) -> ProfilerOptions {
        self.0.options
    }
}
