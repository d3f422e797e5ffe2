//! A capture's way from warm-up to its last step.

use std::sync::Arc;
use std::time::Duration;

use dyn_prof_monitor::segment::{Question, Tally};
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::status::State;

use super::{Action, Now, Peers, ProfilerOptions, QueuedRequest, ScheduleStatus, StopReason};

#[derive(Debug)]
pub struct Running {
    pub queued: Arc<QueuedRequest>,
    /// The step that the rank is in.
    pub step: u64,
    /// Why it must end early.
    pub stop_reason: Option<StopReason>,
    /// The options of its profiler, if another capture could take that over.
    pub shared: Option<ProfilerOptions>,
    pub began: Duration,
    start_step: u64,
    /// The steps before recording begins.
    warmup: u64,
    /// How far ahead `start_step` still is, for one that began early.
    lead: u64,
    /// Counted, since the job may set `step`.
    steps_done: u64,
    recording_since: Option<Duration>,
    agreed_stop: Option<u64>,
    lockstep: bool,
}

impl Running {
    pub fn new(queued: Arc<QueuedRequest>, now: Now, lockstep: bool) -> Self {
        Self {
            warmup: queued.spec.request.warmup,
            lead: 0,
            queued,
            shared: None,
            step: now.step,
            stop_reason: None,
            start_step: now.step,
            steps_done: 0,
            began: now.time,
            recording_since: None,
            agreed_stop: None,
            lockstep,
        }
    }

    /// One that takes over a running profiler, and so warms up from before its `start_step`.
    pub fn early(
        queued: Arc<QueuedRequest>,
        now: Now,
        start_step: u64,
        options: ProfilerOptions,
    ) -> Self {
        let running = Self::new(queued, now, true);
        let lead = start_step.saturating_sub(now.step);
        let warmup = running.warmup.saturating_add(lead);
        Self { start_step, warmup, lead, shared: Some(options), ..running }
    }

    pub fn start_if_warm(&mut self, now: Now) -> Option<Action> {
        (self.steps_done >= self.warmup).then(|| self.start(now))
    }

    fn start(&mut self, now: Now) -> Action {
        self.recording_since = Some(now.time);
        Action::Start(now.step)
    }

    /// Takes the boundary before `now.step`.
    pub fn advance(&mut self, now: Now, peers: &impl Peers) -> Option<Action> {
        // More than one, if it could not be driven at the boundaries between.
        self.steps_done += now.step.saturating_sub(self.step + now.skipped).max(1);
        // The wait for its own start is in numbers, and not in steps.
        self.warmup -= now.skipped.min(self.lead.saturating_sub(1));
        self.lead = self.lead.saturating_sub(now.skipped + 1);
        self.step = now.step;
        let is_recording = self.recording_since.is_some();
        if is_recording && self.is_complete(now, peers) {
            self.stop_reason = None;
            Some(self.stop(None))
        } else if self.must_end(now) {
            Some(self.stop(None))
        } else if is_recording {
            Some(Action::Step(now.step))
        } else {
            self.start_if_warm(now)
        }
    }

    /// Goes by the clock alone, since no boundary comes.
    pub fn stalled(&mut self, now: Now) -> Option<Action> {
        if self.must_end(now) || self.time_is_up(now) {
            self.lockstep = false;
            return Some(self.stop(None));
        }
        let cannot_warm_up =
            self.recording_since.is_none() && self.queued.spec.request.duration_ms.is_some();
        self.lockstep &= !cannot_warm_up;
        cannot_warm_up.then(|| self.start(now))
    }

    /// The action that ends it, for the reason that it already has or else for `stop_reason`.
    pub fn stop(&mut self, stop_reason: Option<StopReason>) -> Action {
        Action::Stop {
            lockstep: self.lockstep,
            stop_reason: self.stop_reason.take().or(stop_reason),
        }
    }

    fn is_complete(&mut self, now: Now, peers: &impl Peers) -> bool {
        if self.queued.spec.request.last_step().is_some_and(|last| now.step > last) {
            return true;
        }
        if let Some(left) = self.steps_left() {
            return left == 0;
        }
        if !self.lockstep {
            return self.time_is_up(now);
        }
        let tally = match peers.tally(&self.queued, Question::Stop) {
            Tally::Closed if !self.time_is_up(now) => return false,
            Tally::Closed | Tally::Open => peers.vote(&self.queued, Question::Stop, now.step),
            decided => decided,
        };
        let Tally::Decided(agreed) = tally else { return false };
        self.agreed_stop = Some(agreed);
        let is_late = agreed < now.step && !now.begins(agreed);
        let gives_up = is_late || now.lags(agreed) && self.time_is_up(now);
        self.lockstep = !gives_up;
        now.begins(agreed) || gives_up
    }

    /// Including the one that the rank is in, unless it goes by time.
    fn steps_left(&self) -> Option<u64> {
        let request = &self.queued.spec.request;
        let length = self.warmup.saturating_add(request.active);
        request.duration_ms.is_none().then(|| length.saturating_sub(self.steps_done))
    }

    fn time_is_up(&self, now: Now) -> bool {
        let timed = self.recording_since.zip(self.queued.spec.request.duration_ms);
        timed.is_some_and(|(since, ms)| now.time.saturating_sub(since) >= Duration::from_millis(ms))
    }

    pub fn must_end(&mut self, now: Now) -> bool {
        let limit = self.queued.spec.request.limits.max_seconds;
        if now.time.saturating_sub(self.began).as_secs_f64() >= limit {
            let reason = format!(
                "it reached limits.max_seconds ({limit}); raise that, or ask for fewer steps"
            );
            self.stop_reason.get_or_insert(StopReason(Outcome::Truncated, reason));
        }
        self.stop_reason.is_some()
    }

    pub fn status(&self) -> ScheduleStatus {
        let window_end = self.steps_left().map(|left| self.step.saturating_add(left));
        ScheduleStatus {
            state: State::Running,
            start_step: Some(self.start_step),
            stop_step: self.queued.stop_step(window_end.or(self.agreed_stop)),
            capture: Some(self.queued.id.clone()),
        }
    }
}
