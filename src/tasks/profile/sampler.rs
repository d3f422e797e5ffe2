//! `with_stack`: a thread that samples the job's stacks for as long as a profile records.
//!
//! To trace every call would cost whatever the job's code makes it cost. Samples cost a share of one
//! core and a share of the memory limit, both fixed in advance.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use dyn_prof_os::host;
use dyn_prof_protocol::request::Limits;

use super::samples::Samples;
use crate::Error;
use crate::memory::MIB;
use crate::runtime::Runtime;

/// The sampler sleeps at least this many times the CPU time of a sample.
const REST_FACTOR: u32 = 9;
const MAX_SPANS: usize = 200_000;
/// About what a span takes as it is written to the trace.
const SPAN_BYTES: f64 = 512.0;

pub struct Sampler {
    /// The thread ends when this is dropped.
    running: Option<mpsc::Sender<()>>,
    thread: JoinHandle<Samples>,
}

impl Sampler {
    /// `None` if `runtime` leaves stacks to its probe.
    pub fn start(runtime: &dyn Runtime, limits: Limits) -> Result<Option<Self>, Error> {
        let Some(mut reader) = runtime.stack_reader()? else { return Ok(None) };
        let room = limits.max_memory_mb.min(limits.max_disk_mb) * MIB / 10.0;
        let mut samples = Samples::new(MAX_SPANS.min((room / SPAN_BYTES) as usize));
        let (running, stopped) = mpsc::channel();
        let thread = host::spawn("dyn-prof-sample", move || {
            let now_ns = || host::wall_time().as_nanos() as u64;
            loop {
                let (began, time_ns) = (host::thread_time(), now_ns());
                if let Some(threads) = reader() {
                    samples.add(time_ns, threads);
                }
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
