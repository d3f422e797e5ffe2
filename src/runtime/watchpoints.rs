//! A rank's watchpoints, between the runtime that looks at tensors and the service that acts on hits.

use std::sync::{Arc, Weak};

use dyn_prof_analysis::conditions::{Moment, Observation};
use dyn_prof_analysis::tensor::Tensor;
use dyn_prof_os::host;
use dyn_prof_protocol::watchpoint::{Hit, Judge, LeftOut, Need, NewHit};
use parking_lot::Mutex;

/// How many of its latest hits a rank remembers.
const MAX_HITS: usize = 1000;

/// What a runtime is to do for the watchpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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

/// A rank's watchpoints. Clones are the same ones.
#[derive(Clone)]
pub struct Watchpoints(Arc<Shared>);

struct Shared {
    /// Never held across a call to the handler or a runtime.
    judge: Mutex<Judge>,
    hits: Mutex<Vec<Hit>>,
    handler: Weak<dyn HitHandler>,
    /// Whether its hits are only an answer, and are neither stored nor logged.
    is_trial: bool,
}

impl Watchpoints {
    pub(crate) fn new(handler: Weak<dyn HitHandler>) -> Self {
        Self(Arc::new(Shared {
            judge: Mutex::default(),
            hits: Mutex::default(),
            handler,
            is_trial: false,
        }))
    }

    /// The same watchpoints with no past, and no effect on the job.
    pub(crate) fn trial(&self) -> Self {
        let (judge, handler) = (self.0.judge.lock().afresh().into(), self.0.handler.clone());
        Self(Arc::new(Shared { judge, hits: Mutex::default(), handler, is_trial: true }))
    }

    pub(crate) fn with_judge<T>(&self, work: impl FnOnce(&mut Judge) -> T) -> T {
        work(&mut self.0.judge.lock())
    }

    pub(crate) fn hits(&self) -> Vec<Hit> {
        self.0.hits.lock().clone()
    }

    /// See [`Judge::left_out`].
    pub(crate) fn left_out(&self) -> Vec<LeftOut> {
        self.with_judge(|judge| judge.left_out()).into_iter().map(|it| self.as_own(it)).collect()
    }

    /// Says which process `left_out` is from.
    pub(crate) fn as_own(&self, left_out: LeftOut) -> LeftOut {
        let rank = self.0.handler.upgrade().map_or(0, |handler| handler.rank());
        LeftOut { rank, host: host::name().to_owned(), pid: std::process::id(), ..left_out }
    }

    /// See [`Judge::concerns`].
    pub fn concerns(&self, moment: Moment) -> bool {
        self.with_judge(|judge| judge.concerns(moment))
    }

    /// See [`Judge::ignores_finite`].
    pub fn ignores_finite(&self, moment: Moment) -> bool {
        self.with_judge(|judge| judge.ignores_finite(moment))
    }

    /// See [`Judge::may_stop_job`].
    pub fn may_stop_job(&self) -> bool {
        self.with_judge(Judge::may_stop_job)
    }

    /// See [`Judge::need`].
    pub fn need(&self, moment: Moment, entry: &str, name: &str) -> Option<Need> {
        self.with_judge(|judge| judge.need(moment, entry, name))
    }

    /// Judges `observation`, or without one the end of a pass. To pause is left to the caller.
    pub fn check(&self, observation: Option<&Observation>) -> Vec<Hit> {
        let answers = self.with_judge(|judge| match observation {
            Some(observation) => judge.look(observation),
            None => judge.end_pass(),
        });
        answers.into_iter().filter_map(|inspected| self.record(inspected)).collect()
    }

    /// Has `tensors`, which were at hand for `hit`, saved beside it.
    pub fn save_tensors(&self, hit: &Hit, tensors: Vec<(String, Tensor)>) {
        if let Some(handler) = self.0.handler.upgrade() {
            handler.save_tensors(hit, tensors);
        }
    }

    /// See [`Judge::skip_update`].
    pub fn skip_update(&self) {
        self.with_judge(Judge::skip_update);
    }

    /// Notes something that the watchpoints cannot see.
    pub fn warn(&self, text: &str) {
        self.with_judge(|judge| judge.warn(text));
    }

    fn record(&self, NewHit { hit, is_logged }: NewHit) -> Option<Hit> {
        let handler = self.0.handler.upgrade()?;
        let (rank, host, pid) = (handler.rank(), host::name().to_owned(), std::process::id());
        let hit = Hit { rank, host, pid, ..hit };
        let mut hits = self.0.hits.lock();
        if hits.len() >= MAX_HITS {
            hits.remove(0);
        }
        hits.push(hit.clone());
        drop(hits);
        if !self.0.is_trial {
            handler.handle(&hit, is_logged);
        }
        Some(hit)
    }
}
