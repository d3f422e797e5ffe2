//! Collects a capture's steps and markers, from all threads.

mod tracks;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use dyn_prof_os::host;
use dyn_prof_protocol::text::shortened;
use parking_lot::Mutex;

use crate::controller::QueuedRequest;

const MESSAGE_BYTES: usize = 4096;
/// What a marker takes besides its text, with the room that its lists keep.
const MARKER_BYTES: usize = 256;

#[derive(Default)]
pub struct MarkerRecorder {
    on: AtomicBool,
    /// The most that the markers of its latest recording take.
    bytes: AtomicU64,
    recording: Mutex<Option<MarkerRecording>>,
}

/// A stretch of the monotonic clock on one thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interval {
    pub thread: u64,
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Interval {
    fn here_and_now() -> Self {
        let now_ns = host::now_ns();
        Self { thread: this_thread(), start_ns: now_ns, end_ns: now_ns }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Mark,
    /// A range that had not ended when the capture did.
    Unfinished,
    Range,
    /// A range that another thread ended.
    Handover,
}

#[derive(Debug)]
pub struct Marker {
    pub message: String,
    pub domain: String,
    pub kind: Kind,
    pub interval: Interval,
}

pub struct MarkerRecording {
    queued: Arc<QueuedRequest>,
    /// Unix time less the monotonic clock's.
    epoch_ns: u64,
    steps: Vec<(u64, Interval)>,
    markers: Vec<Marker>,
    /// Where each open range is in `markers`.
    open: HashMap<u64, usize>,
}

impl MarkerRecording {
    /// The recorded steps, in order.
    pub fn steps(&self) -> Vec<u64> {
        self.steps.iter().map(|(step, _)| *step).collect()
    }

    pub fn step_times(&self) -> Vec<Duration> {
        self.steps.iter().map(|(_, it)| Duration::from_nanos(it.end_ns - it.start_ns)).collect()
    }
}

impl MarkerRecorder {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.on.load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn switch_on(&self, queued: Arc<QueuedRequest>) {
        self.bytes.store(0, Relaxed);
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let epoch_ns = unix.wrapping_sub(host::now_ns());
        let recording = MarkerRecording {
            queued,
            epoch_ns,
            steps: Vec::new(),
            markers: Vec::new(),
            open: HashMap::new(),
        };
        *self.recording.lock() = Some(recording);
        self.on.store(true, Relaxed);
    }

    pub fn switch_off(&self) -> Option<MarkerRecording> {
        self.on.store(false, Relaxed);
        let mut recording = self.recording.lock().take()?;
        let now_ns = host::now_ns();
        for index in std::mem::take(&mut recording.open).into_values() {
            recording.markers[index].interval.end_ns = now_ns;
        }
        Some(recording)
    }

    pub fn begin_step(&self, step: u64) {
        if let Some(recording) = &mut *self.recording.lock() {
            recording.steps.push((step, Interval::here_and_now()));
            self.bytes.fetch_add(MARKER_BYTES as u64, Relaxed);
        }
    }

    pub fn end_step(&self) {
        if let Some((_, interval)) =
            self.recording.lock().as_mut().and_then(|it| it.steps.last_mut())
        {
            interval.end_ns = host::now_ns();
        }
    }

    /// Adds a mark, or with `range_id` the start of a range.
    pub fn add(&self, domain: &str, message: &str, range_id: Option<u64>) {
        let mut recording = self.recording.lock();
        let Some(recording) =
            recording.as_mut().filter(|it| it.queued.spec.request.records_domain(domain))
        else {
            return;
        };
        self.bytes.fetch_add((MARKER_BYTES + message.len() + domain.len()) as u64, Relaxed);
        recording.open.extend(range_id.map(|id| (id, recording.markers.len())));
        recording.markers.push(Marker {
            message: shortened(message, MESSAGE_BYTES),
            domain: shortened(domain, MESSAGE_BYTES),
            kind: if range_id.is_some() { Kind::Unfinished } else { Kind::Mark },
            interval: Interval::here_and_now(),
        });
    }

    pub fn end(&self, range_id: u64) {
        if let Some(recording) = &mut *self.recording.lock()
            && let Some(index) = recording.open.remove(&range_id)
        {
            let (marker, end) = (&mut recording.markers[index], Interval::here_and_now());
            marker.kind =
                if end.thread == marker.interval.thread { Kind::Range } else { Kind::Handover };
            marker.interval.end_ns = end.end_ns;
        }
    }
}

/// The kernel's id of this thread, which is what Kineto names its tracks by.
fn this_thread() -> u64 {
    rustix::thread::gettid().as_raw_nonzero().get() as u64
}
