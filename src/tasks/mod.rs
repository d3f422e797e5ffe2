//! Tasks: work over a window of steps, which ends in a receipt.
//!
//! The rank decides when a task runs, drives its [`Probe`], and writes its receipt. To add one, add
//! a variant to [`request::TaskKind`] and a module here, and an arm to the match below.

pub mod crosscheck;
pub mod dump;
pub mod memory;
mod profile;

use std::sync::Arc;

use dyn_prof_protocol::receipt::Receipt;
use dyn_prof_protocol::request;

use crate::backend::{Error, Probe, ProbeTraits};
use crate::capture::Capture;
use crate::context::RankContext;
use crate::markers::MarkerRecording;

/// The state of one capture of the task `kind`.
pub fn new(kind: request::TaskKind) -> Box<dyn Task> {
    match kind {
        request::TaskKind::Profile => Box::new(profile::Profile::default()),
        request::TaskKind::Dump | request::TaskKind::Crosscheck | request::TaskKind::Memory => {
            Box::new(TensorTask)
        }
    }
}

/// What a task does for one capture.
pub trait Task: Send {
    /// Makes the probe that the rank drives through the window. This must not start anything yet.
    fn probe(&self, context: &RankContext, capture: &Capture) -> Result<Box<dyn Probe>, Error>;

    /// The first recorded step begins. This holds the job.
    fn start(&mut self, _: &Arc<RankContext>, _: &Capture) {}

    /// The window is over, whether or not it began. This holds the job.
    fn stop(&mut self) {}

    /// Writes its files through [`Capture::write_results`], and lists them in the receipt. It runs
    /// on a thread of its own, once the probe has finished, unless the capture has failed.
    ///
    /// Unless this sets the receipt's `bytes`, the rank fills in those and the steps, and removes the
    /// files that pass `limits.max_disk_mb`.
    fn write_results(&mut self, _: Recorded, _: &mut Receipt) -> Result<(), Error> {
        Ok(())
    }
}

/// What one capture has recorded.
pub struct Recorded<'a> {
    pub context: &'a RankContext,
    pub capture: &'a Capture,
    pub markers: MarkerRecording,
    pub traits: &'a ProbeTraits,
    /// If its probe recorded several captures, the first, whose scratch space holds the probe's files.
    pub shared: Option<&'a Capture>,
}

/// A task that hooks the framework. The runtime's probe feeds a [`dump::Dump`], a
/// [`crosscheck::Crosscheck`] or a [`memory`] log, which fills in the receipt at the end.
struct TensorTask;

impl Task for TensorTask {
    fn probe(&self, context: &RankContext, capture: &Capture) -> Result<Box<dyn Probe>, Error> {
        context.runtime.tensor_probe(capture)
    }
}
