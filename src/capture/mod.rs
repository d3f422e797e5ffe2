//! One capture on one rank: what its probe may use, its recording, and its files.

mod active;
mod analyse;
mod attachments;
mod backlog;
mod budget;
mod delivery;
mod profiler;
mod results;
mod sampler;
mod samples;
mod scratch;
mod spool;
mod throttle;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use dyn_prof_protocol::message::CaptureSpec;
use dyn_prof_protocol::receipt::{Outcome, Receipt};
use parking_lot::Mutex;
use serde_json::Value;

pub(crate) use self::active::Active;
pub(crate) use self::backlog::{Backlog, Claim, Quota};
pub use self::budget::CollectiveCounts;
pub(crate) use self::budget::Work;
pub(crate) use self::profiler::Profiler;
use self::results::Destination;
pub(crate) use self::results::{keep_raw_trace, spare_dir};
use self::scratch::Scratch;
pub(crate) use self::scratch::{check as check_scratch, sweep as sweep_scratch};
pub(crate) use self::spool::Spool;
pub(crate) use self::throttle::OUT_OF_TIME;
pub use self::throttle::{Hold, Throttle};
use crate::controller::{QueuedRequest, ProfilerOptions, StopReason};
use crate::job::Job;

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
    job: Weak<Job>,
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
    fn new(queued: Arc<QueuedRequest>, options: ProfilerOptions, rank: u32, job: &Arc<Job>) -> Self {
        Self(Arc::new(Shared {
            request: serde_json::to_value(&queued.spec.request).unwrap_or_default(),
            queued,
            options,
            recording_bound: OnceLock::new(),
            ends_within_step: false.into(),
            is_too_large: false.into(),
            rank,
            job: Arc::downgrade(job),
            scratch: Mutex::default(),
            destination: Mutex::default(),
            warnings: Mutex::default(),
            stall: Mutex::default(),
            stop_reason: Mutex::default(),
            finalizer: Mutex::default(),
        }))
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
    fn in_scratch(&self, path: fn(&Scratch) -> PathBuf) -> io::Result<PathBuf> {
        let mut slot = self.0.scratch.lock();
        let scratch = slot.take().filter(Scratch::exists).map_or_else(|| self.new_scratch(), Ok)?;
        Ok(path(slot.insert(scratch)))
    }

    fn new_scratch(&self) -> io::Result<Scratch> {
        /// The least and the most room that a raw trace is expected to need.
        const ROOM: (u64, u64) = (64 << 20, 1 << 30);
        let job = self.0.job.upgrade().ok_or_else(|| io::Error::other("the job has ended"))?;
        let bytes = self.recording_bound().unwrap_or_default().clamp(ROOM.0, ROOM.1);
        Scratch::new(&job.control, bytes, |text| self.warn(text))
    }

    /// That path, if the probe wrote anything there.
    fn written(&self, path: fn(&Scratch) -> PathBuf) -> Option<PathBuf> {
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
        if let Some(job) = self.0.job.upgrade() {
            job.cut_short(&self.0.queued.id, stop_reason);
        }
    }

    /// Has `finalizer` run on the thread that finishes it, whatever comes of the probe.
    pub(crate) fn on_finish(&self, finalizer: impl FnOnce(&mut Receipt) + Send + 'static) {
        *self.0.finalizer.lock() = Some(Box::new(finalizer));
    }

    pub(crate) fn is_ending_early(&self) -> bool {
        self.0.stop_reason.lock().is_some()
    }

    pub(crate) fn spec(&self) -> &CaptureSpec {
        &self.0.queued.spec
    }

    /// The step that the job is in.
    pub(crate) fn step(&self) -> Option<u64> {
        self.0.job.upgrade().map(|job| job.member.step())
    }

    /// Adds to the receipt's `stall_ms` a time for which another thread held the job.
    #[doc(hidden)]
    pub fn add_stall(&self, time: Duration) {
        *self.0.stall.lock() += time;
    }

    /// Has the job's own thread run `errand` between two steps. `None` if no step ends in time.
    #[doc(hidden)]
    pub fn between_steps<T: Send + 'static>(
        &self,
        errand: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.0.job.upgrade()?.between_steps(errand)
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
