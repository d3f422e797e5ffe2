//! A rank's watchpoints, between the runtime that looks at tensors and the service that acts on hits.

use std::sync::{Arc, Weak};

use dyn_prof_analysis::conditions::Observation;
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_os::host;
use dyn_prof_protocol::watchpoint::{Hit, Judge, LeftOut, NewHit};
use parking_lot::{Mutex, MutexGuard};

/// How many of its latest hits a rank remembers.
const MAX_HITS: usize = 1000;

/// What a runtime is to do for the watchpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum WatchPhase {
    /// Look at the step that begins.
    BeginStep,
    /// Look at what the step that has ended did to the weights.
    EndStep,
    /// Remove all hooks.
    Idle,
    /// Look once at the weights, the gradients and the activations at hand.
    Recheck,
}

/// What acts on hits.
pub trait HitHandler: Send + Sync {
    fn rank(&self) -> u32;
    fn handle(self: Arc<Self>, hit: &Hit, is_logged: bool);
    /// See [`Watchpoints::save_tensors`].
    fn save_tensors(self: Arc<Self>, hit: &Hit, tensors: Vec<(String, Tensor)>);
}

/// A rank's watchpoints.
pub struct Watchpoints {
    judge: Mutex<Judge>,
    hits: Mutex<Vec<Hit>>,
    handler: Weak<dyn HitHandler>,
    /// Whether its hits are only an answer, and are neither stored nor logged.
    is_trial: bool,
}

impl Watchpoints {
    pub(crate) fn new(handler: Weak<dyn HitHandler>) -> Self {
        Self { judge: Mutex::default(), hits: Mutex::default(), handler, is_trial: false }
    }

    /// The same watchpoints with no past, and no effect on the job.
    pub(crate) fn trial(&self) -> Self {
        let judge = self.judge().without_history().into();
        Self { judge, is_trial: true, ..Self::new(self.handler.clone()) }
    }

    /// It must not be held across a call to the handler or a runtime.
    pub fn judge(&self) -> MutexGuard<'_, Judge> {
        self.judge.lock()
    }

    pub(crate) fn hits(&self) -> Vec<Hit> {
        self.hits.lock().clone()
    }

    /// Says which process `left_out` is from.
    pub(crate) fn as_own(&self, left_out: LeftOut) -> LeftOut {
        let rank = self.handler.upgrade().map_or(0, |handler| handler.rank());
        LeftOut { rank, host: host::name().to_owned(), pid: std::process::id(), ..left_out }
    }

    /// Judges `observation`, or without one the end of a pass. To pause is left to the caller.
    pub fn check(&self, observation: Option<&Observation>) -> Vec<Hit> {
        let hits = match observation {
            Some(observation) => self.judge().look(observation),
            None => self.judge().end_pass(),
        };
        hits.into_iter().filter_map(|hit| self.record(hit)).collect()
    }

    /// Has `tensors`, which were at hand for `hit`, saved beside it.
    pub fn save_tensors(&self, hit: &Hit, tensors: Vec<(String, Tensor)>) {
        if let Some(handler) = self.handler.upgrade() {
            handler.save_tensors(hit, tensors);
        }
    }

    fn record(&self, NewHit { hit, is_logged }: NewHit) -> Option<Hit> {
        let handler = self.handler.upgrade()?;
        let (rank, host, pid) = (handler.rank(), host::name().to_owned(), std::process::id());
        let hit = Hit { rank, host, pid, ..hit };
        let mut hits = self.hits.lock();
        if hits.len() >= MAX_HITS {
            hits.remove(0);
        }
        hits.push(hit.clone());
        drop(hits);
        if !self.is_trial {
            handler.handle(&hit, is_logged);
        }
        Some(hit)
    }
}
