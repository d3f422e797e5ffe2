//! What the allocators' hooks tell while a capture of memory runs.
//!
//! They run on any thread, with or without the GIL, and inside an allocator. So nothing here calls
//! Python or C++, or panics. Tensors and large objects are all noted, and small objects are sampled.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, Once, PoisonError};

use dyn_prof_analysis::memory::{Event, Kind, LineId, Log, Object, Place, Site};
use dyn_prof_analysis::ownership::{is_generated, is_jobs_own, is_plain_package};
use dyn_prof_os::host;
use dyn_prof_stacks::{KnownCalls, Reader};

/// The nodes of an autograd graph are larger than this, and a `TensorImpl` is smaller.
const LARGE_BYTES: usize = 256;
/// The mean distance between samples of smaller objects.
const SAMPLE_BYTES: usize = 8 << 10;
/// About what an event or an object takes, with the room that its table keeps.
const ENTRY_BYTES: u64 = 128;

static IS_ON: AtomicBool = AtomicBool::new(false);
static TRACKER: Mutex<Option<Tracker>> = Mutex::new(None);
static ENTRIES: AtomicU64 = AtomicU64::new(0);
/// How many noted objects have each hash of an address, which spares most frees the lock.
static NOTED: [AtomicU32; 1 << 18] = [const { AtomicU32::new(0) }; 1 << 18];

thread_local! {
    static UNTIL_SAMPLE: Cell<usize> = const { Cell::new(SAMPLE_BYTES) };
}

struct Tracker {
    log: Log,
    reader: Option<Reader>,
    calls: KnownCalls<Call>,
    max_entries: u64,
    is_full: bool,
}

/// Whose code a frame runs.
#[derive(Clone, Copy, Default)]
enum Call {
    /// With whether it is in a `forward`.
    Own(LineId, bool),
    Package(LineId),
    #[default]
    Framework,
    /// Torch keeps the latest few thousand collectives, which would look like a leak.
    Distributed,
}

/// Says whether it could, which it cannot while another capture's is running.
pub fn start(reader: Option<Reader>, max_bytes: u64) -> bool {
    static FORKS: Once = Once::new();
    extern "C" fn stand_down() {
        IS_ON.store(false, Relaxed);
    }
    // SAFETY: the handler only stores a flag. A child must never take a lock that was held at the fork.
    FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(stand_down)) });
    if IS_ON.swap(true, Relaxed) {
        return false;
    }
    ENTRIES.store(0, Relaxed);
    let (log, calls) = Default::default();
    let tracker =
        Tracker { log, reader, calls, max_entries: max_bytes / ENTRY_BYTES, is_full: false };
    *TRACKER.lock().unwrap_or_else(PoisonError::into_inner) = Some(tracker);
    true
}

/// All that was noted. In a forked child there is nothing.
pub fn stop() -> Option<Log> {
    let take = || TRACKER.lock().unwrap_or_else(PoisonError::into_inner).take();
    let Tracker { log, .. } = IS_ON.swap(false, Relaxed).then(take)??;
    log.objects.keys().for_each(|&address| noted(address).store(0, Relaxed));
    Some(log)
}

/// The most memory that the latest tracker has.
pub fn bytes() -> u64 {
    ENTRIES.load(Relaxed) * ENTRY_BYTES
}

/// Whether it has stopped noting, for want of room.
pub fn is_full() -> bool {
    with(|it| it.is_full).unwrap_or(false)
}

/// Drops the objects of a `kind` whose frees may have been missed.
pub fn forget(kind: Kind) {
    with(|tracker| {
        let forgotten = tracker.log.objects.extract_if(|_, it| it.kind == kind);
        forgotten.for_each(|(address, _)| _ = noted(address).fetch_sub(1, Relaxed));
    });
}

/// Adds the event that `make` gives, as of now.
pub fn add(make: impl FnOnce(&mut Log) -> Event) {
    with(|tracker| {
        if tracker.has_room() {
            let event = make(&mut tracker.log);
            tracker.log.events.push((now_ns(), event));
        }
    });
}

pub fn tensor_allocated(address: usize, bytes: usize) {
    if let Some((site, _)) = with(Tracker::site) {
        add(|_| Event::Allocated { place: on_host(address), bytes: bytes as u64, site });
    }
}

pub fn tensor_freed(address: usize) {
    add(|_| Event::Freed { place: on_host(address), bytes: 0 });
}

#[inline]
pub fn allocated(kind: Kind, address: usize, bytes: usize) {
    let is_sample = bytes < LARGE_BYTES;
    if !IS_ON.load(Relaxed) || address == 0 || is_sample && !is_sample_due(address, bytes) {
        return;
    }
    with(|tracker| {
        let bytes = if is_sample { SAMPLE_BYTES } else { bytes } as u64;
        let (site, is_distributed) = tracker.site();
        let object = Object { kind, bytes, is_sample, site, at_ns: now_ns() };
        if !is_distributed
            && tracker.has_room()
            && tracker.log.objects.insert(address, object).is_none()
        {
            noted(address).fetch_add(1, Relaxed);
        }
    });
}

#[inline]
pub fn freed(address: usize) {
    if IS_ON.load(Relaxed) && noted(address).load(Relaxed) > 0 {
        // A tracker that is full has ended its log, and what was there then must stay.
        let remove = |it: &mut Tracker| !it.is_full && it.log.objects.remove(&address).is_some();
        with(|tracker| remove(tracker).then(|| noted(address).fetch_sub(1, Relaxed)));
    }
}

fn with<T>(work: impl FnOnce(&mut Tracker) -> T) -> Option<T> {
    let tracker =
        IS_ON.load(Relaxed).then(|| TRACKER.lock().unwrap_or_else(PoisonError::into_inner));
    tracker?.as_mut().map(work)
}

/// The distances vary, so that samples do not fall in step with a loop.
fn is_sample_due(address: usize, bytes: usize) -> bool {
    let left = UNTIL_SAMPLE.get().checked_sub(bytes);
    let next = || SAMPLE_BYTES / 2 + hash(address ^ now_ns() as usize) % SAMPLE_BYTES;
    UNTIL_SAMPLE.set(left.unwrap_or_else(next));
    left.is_none()
}

fn hash(address: usize) -> usize {
    ((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}

fn noted(address: usize) -> &'static AtomicU32 {
    &NOTED[hash(address) % NOTED.len()]
}

fn on_host(address: usize) -> Place {
    Place { address: address as u64, is_on_device: false }
}

/// Unix time, which is what a device's allocator notes too.
fn now_ns() -> u64 {
    host::wall_time().as_nanos() as u64
}

impl Tracker {
    /// Whether one more of either kind fits, in its limit and in the memory that there is.
    fn has_room(&mut self) -> bool {
        let entries = (self.log.events.len() + self.log.objects.len()) as u64;
        ENTRIES.store(entries, Relaxed);
        self.is_full |= entries >= self.max_entries
            || self.log.events.try_reserve(1).is_err()
            || self.log.objects.try_reserve(1).is_err();
        !self.is_full
    }

    /// This thread's innermost line of the job's own or, in a job that is installed, of no framework.
    /// With it comes whether `torch.distributed` is what allocates.
    fn site(&mut self) -> (Site, bool) {
        let Self { reader, calls, log, .. } = self;
        // SAFETY: it has no preconditions.
        let thread = unsafe { libc::pthread_self() } as u64;
        let Some(reader) = reader else { return (Site::default(), false) };
        let calls = reader.classify(thread, calls, |frame| match &frame.file {
            _ if is_generated(&frame) => Call::Framework,
            file if file.contains("/torch/distributed/") => Call::Distributed,
            file if is_jobs_own(file) => {
                let is_forward = Site::is_forward(&frame);
                Call::Own(log.add_line(frame), is_forward)
            }
            file if is_plain_package(file) => Call::Package(log.add_line(frame)),
            _ => Call::Framework,
        });
        let mut calls = calls.peekable();
        let is_distributed = matches!(calls.peek(), Some(Call::Distributed));
        let mut in_package = None;
        let site = Site::of(calls.filter_map(|call| {
            if let Call::Package(line) = call {
                in_package.get_or_insert(line);
            }
            if let Call::Own(line, is_forward) = call { Some((line, is_forward)) } else { None }
        }));
        (Site { line: site.line.or(in_package), ..site }, is_distributed)
    }
}
