//! A thread that samples the job for as long as a profile records: the stepping thread as the
//! recorder does, but more often, and for `with_stack` every frame of every thread.
//!
//! To trace every call would cost whatever the job's code makes it cost. Samples cost a share of one
//! core and a share of the memory limit, both fixed in advance.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use dyn_prof_analysis::work::Folder;
use dyn_prof_os::{counters, host};
use dyn_prof_protocol::request::Request;
use dyn_prof_protocol::stacks::{Frame, Thread};

use super::samples::{Sample, Samples, TrackId};
use crate::Error;
use crate::context::RankContext;
use crate::memory::MIB;
use crate::runtime::{StackReader, ThreadReader};

/// The sampler sleeps at least this many times the CPU time of a sample.
const REST_FACTOR: u32 = 19;
const MAX_SPANS: usize = 200_000;
/// About what a span takes as it is written to the trace.
const SPAN_BYTES: f64 = 512.0;

pub struct Sampler {
    /// The thread ends when this is dropped.
    running: Option<mpsc::Sender<()>>,
    thread: JoinHandle<Samples>,
}

impl Sampler {
    /// `None` in a job that has no stacks to read.
    pub fn start(context: &Arc<RankContext>, request: &Request) -> Result<Option<Self>, Error> {
        let all = request.with_stack.then(|| context.runtime.stack_reader()).transpose()?.flatten();
        let Some(reader) = context.runtime.thread_reader()? else { return Ok(None) };
        let has_peers = context.placement().world_size.is_some_and(|it| it > 1);
        let (context, folder) = (context.clone(), Folder::new(has_peers));
        let mut sources = Sources { context, reader, files: None, folder, all };

        let room = request.limits.max_memory_mb.min(request.limits.max_disk_mb) * MIB / 10.0;
        let mut samples = Samples::new(MAX_SPANS.min((room / SPAN_BYTES) as usize));
        let (running, stopped) = mpsc::channel();
        let thread = host::spawn("dyn-prof-sample", move || {
            let now_ns = || host::wall_time().as_nanos() as u64;
            loop {
                let began = host::thread_time();
                samples.add(now_ns(), sources.read());
                let cost = host::thread_time().saturating_sub(began);
                let rest = samples.interval().map(|it| it.max(cost * REST_FACTOR));
                let waited = stopped.recv_timeout(rest.unwrap_or(Duration::ZERO));
                if rest.is_none() || waited != Err(RecvTimeoutError::Timeout) {
                    samples.add(now_ns(), Vec::new());
                    return samples;
                }
            }
        })?;
        Ok(Some(Self { running: Some(running), thread }))
    }

    /// It does not wait for the thread.
    pub fn stop(&mut self) {
        self.running = None;
    }

    pub fn into_samples(mut self) -> Result<Samples, Error> {
        self.stop();
        self.thread.join().map_err(|_| "the sampler panicked".into())
    }
}

struct Sources {
    context: Arc<RankContext>,
    reader: Box<dyn ThreadReader>,
    /// The stepping thread's id, and the kernel's files for it.
    files: Option<(i32, counters::Thread)>,
    folder: Folder,
    /// For `with_stack`.
    all: Option<StackReader>,
}

impl Sources {
    fn read(&mut self) -> Vec<Sample> {
        let id = self.context.boundaries.thread().1;
        if self.files.as_ref().is_none_or(|it| it.0 != id) {
            self.files = counters::Thread::open(id).ok().map(|files| (id, files));
        }
        let files = self.files.as_ref().map(|it| &it.1);
        let (state, frames) = self.context.sample(files, Some(&mut *self.reader));
        let (own, work) = self.folder.fold(&frames, state);
        let names = |frames: Vec<Frame>| frames.into_iter().rev().map(|it| it.event_name());
        let lines = names(own).chain([work.event_name()]);
        let lines = (TrackId::Lines, (!frames.is_empty()).then(|| lines.collect()));

        let threads = self.all.as_mut().and_then(|read| read()).into_iter().flatten();
        let threads = threads.map(|Thread { ident, stack }| {
            // A stack without its outer frames would seem to have left them all.
            let calls = (!stack.partial).then(|| names(stack.frames).collect());
            (if stack.main { TrackId::MainThread } else { TrackId::Thread(ident) }, calls)
        });
        [lines].into_iter().chain(threads).collect()
    }
}
