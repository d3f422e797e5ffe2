//! When a rank captures. Pure: steps, time and messages in, actions out.
//!
//! It knows nothing of files, threads or frameworks, and of the other ranks only what [`Peers`]
//! tells it.

mod handover;
mod pause;
mod running;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dyn_prof_monitor::segment::{Question, Tally};
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::message::{CaptureSpec, Command, Message, Origin};
use dyn_prof_protocol::receipt::Outcome;
use dyn_prof_protocol::request::{MAX_STEP, Start};
use dyn_prof_protocol::status::State;

pub use self::handover::ProfilerOptions;
pub use self::pause::{Collectives, PauseClock, PauseDecision, Pauser, Voters};
use self::running::Running;
use self::waiting::Waiting;

/// How many requests may wait.
const MAX_WAITING: usize = 8;
/// How many ids are remembered, so that a message that arrives twice acts once.
const MAX_RECEIVED_IDS: usize = 1024;
/// A rank that is this many steps and this long behind the others no longer keeps step with them.
pub const LAG: (u64, Duration) = (64, Duration::from_secs(10));

/// A request, with its id.
#[derive(Debug, PartialEq)]
pub struct QueuedRequest {
    pub id: Id,
    pub spec: CaptureSpec,
    /// Whether only this host's ranks take part.
    pub local: bool,
}

impl QueuedRequest {
    /// The first step that is not recorded, given the one after the window. `None` is endless.
    fn stop_step(&self, window_end: Option<u64>) -> Option<u64> {
        let named = self.spec.request.last_step().map(|last| last + 1);
        window_end.filter(|&end| end < MAX_STEP).into_iter().chain(named).min()
    }
}

/// Why a request is not done.
#[derive(Debug, Clone, PartialEq)]
pub struct StopReason(pub Outcome, pub String);

/// What the rank must do, in order.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Begin a capture's warm-up.
    Prepare(Arc<QueuedRequest>),
    /// Begin recording, with this step.
    Start(u64),
    /// Go on recording, with this step.
    Step(u64),
    /// End the capture.
    Stop { lockstep: bool, stop_reason: Option<StopReason> },
    /// End the capture, and keep its profiler running for the warm-up of `next`.
    HandOver { lockstep: bool, next: Arc<QueuedRequest> },
    /// Answer a request that never ran.
    Dismiss(Arc<QueuedRequest>, StopReason),
}

/// Where the rank is.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// The step that begins, or that the rank is in.
    pub step: u64,
    /// How many numbers the job's counter has just passed over to get to `step`.
    pub skipped: u64,
    /// On any steady clock.
    pub time: Duration,
    /// Since the Unix epoch.
    pub wall_time: Duration,
    /// The median time of recent steps.
    pub step_time: Option<Duration>,
    /// Whether the backend is still busy with the last capture.
    pub exporting: bool,
}

impl Now {
    /// Whether what was planned for the boundary before `step` belongs to this one.
    fn begins(&self, step: u64) -> bool {
        (self.step.saturating_sub(self.skipped)..=self.step).contains(&step)
    }

    /// Whether `step` is too far ahead to wait for.
    fn lags(&self, step: u64) -> bool {
        let behind = step.saturating_sub(self.step);
        behind > LAG.0
            && self
                .step_time
                .is_some_and(|time| time.as_secs_f64() * behind as f64 > LAG.1.as_secs_f64())
    }
}

/// What keeps the other ranks from starting a capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Busy {
    No,
    Exporting,
    Capturing,
}

/// The other ranks that a request selects.
pub trait Peers {
    fn busy(&self, queued: &QueuedRequest) -> Busy;
    fn tally(&self, queued: &QueuedRequest, question: Question) -> Tally;
    /// Votes from the boundary before `step`.
    fn vote(&self, queued: &QueuedRequest, question: Question, step: u64) -> Tally;
}

/// What `status` shows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ScheduleStatus {
    pub state: State,
    pub start_step: Option<u64>,
    pub stop_step: Option<u64>,
    pub capture: Option<Id>,
}

#[derive(Debug, Default)]
pub struct Controller {
    /// It may change until the process group is made, so requests for other ranks wait too.
    pub rank: u32,
    waiting: Vec<Waiting>,
    running: Option<Running>,
    received: VecDeque<u64>,
}

impl Controller {
    /// Whether it has taken the message `id` lately.
    pub fn has_received(&self, id: &Id) -> bool {
        self.received.contains(&id.key())
    }

    /// Takes a message. `earliest` is the first step whose boundary is still to come.
    pub fn receive(&mut self, message: Message, earliest: u64) -> Vec<Action> {
        if self.has_received(&message.id) {
            return Vec::new();
        }
        self.received.truncate(MAX_RECEIVED_IDS);
        self.received.push_front(message.id.key());

        let cancelled = |reason: &str| StopReason(Outcome::Cancelled, reason.to_owned());
        let is_save = |queued: &QueuedRequest| queued.spec.origin == Origin::Save;
        match message.command {
            Command::Withdraw => {
                self.dismiss(is_save, cancelled("the file was saved with start_step 0"))
            }
            Command::Cancel(only) => {
                let is_meant =
                    |queued: &QueuedRequest| only.as_ref().is_none_or(|id| *id == queued.id);
                let stop_reason = cancelled("cancelled by a command");
                if self.running.as_ref().is_some_and(|running| is_meant(&running.queued)) {
                    self.cut_short(stop_reason.clone());
                }
                self.dismiss(is_meant, stop_reason)
            }
            Command::Capture(spec) => {
                let queued = QueuedRequest { id: message.id, spec: *spec, local: message.local };
                let replaced = cancelled(&format!("replaced by a newer save, {}", queued.id));
                let mut actions =
                    self.dismiss(|other| is_save(&queued) && is_save(other), replaced);
                actions.extend(self.enqueue(Waiting::new(Arc::new(queued)), earliest));
                actions
            }
            _ => Vec::new(),
        }
    }

    /// Takes a request that was saved before the job began, and that starts at `step`.
    pub fn arm(&mut self, message: Message, step: u64) -> Vec<Action> {
        let Command::Capture(spec) = message.command else { return Vec::new() };
        self.received.push_front(message.id.key());
        let queued = Arc::new(QueuedRequest { id: message.id, spec: *spec, local: message.local });
        self.enqueue(Waiting::at(queued, step), step).into_iter().collect()
    }

    /// Sets whether the request `id` must wait for its quota check. It still joins ranks that passed.
    pub fn set_awaits_admission(&mut self, id: &Id, awaits_admission: bool) {
        let meant = self.waiting.iter_mut().filter(|waiting| waiting.queued.id == *id);
        meant.for_each(|waiting| waiting.awaits_admission = awaits_admission);
    }

    fn enqueue(&mut self, new: Waiting, earliest: u64) -> Option<Action> {
        let queued = new.queued.clone();
        if self.waiting.len() >= MAX_WAITING {
            self.waiting.retain(|waiting| waiting.is_for(self.rank));
        }
        let stop_reason = match (&queued.spec.refusal, queued.spec.request.start_step) {
            (Some(refusal), _) => StopReason(Outcome::Failed, refusal.clone()),
            (_, Start::Off) => {
                StopReason(Outcome::Failed, "start_step is 0, which is off".to_owned())
            }
            (_, Start::First) if new.fixed_start.is_none() => StopReason(
                Outcome::Missed,
                "the job's first step has begun; save this before the job starts, or use -1"
                    .to_owned(),
            ),
            (_, Start::At(step)) if step < earliest => waiting::passed(step, earliest - 1),
            _ if self.waiting.len() >= MAX_WAITING => StopReason(
                Outcome::Failed,
                format!("{MAX_WAITING} requests are waiting already; wait for them, or cancel"),
            ),
            _ => {
                self.waiting.push(new);
                return None;
            }
        };
        queued.spec.request.selects(self.rank).then_some(Action::Dismiss(queued, stop_reason))
    }

    /// Takes the boundary before `now.step`.
    pub fn boundary(&mut self, mut now: Now, peers: &impl Peers) -> Vec<Action> {
        let mut actions = self.cancel_triggered(now);
        match self.running.as_mut().and_then(|running| running.advance(now, peers)) {
            Some(stop @ Action::Stop { .. }) => {
                now.exporting = true;
                actions.extend(self.end(stop, now));
            }
            action => actions.extend(action),
        }
        actions.extend(self.arrive(now, peers));
        actions
    }

    /// Ends the running capture with `stop`, unless it can hand its profiler over instead.
    fn end(&mut self, stop: Action, now: Now) -> Vec<Action> {
        let handover = self.running.take().and_then(|ended| {
            let Action::Stop { lockstep, stop_reason: None } = stop else { return None };
            let took = now.time.saturating_sub(ended.began);
            let request = &ended.queued.spec.request;
            let (index, start) = self.follower(request, now.step - now.skipped, took, now)?;
            let options =
                ended.shared.filter(|it| it.serve(&self.waiting[index].queued.spec.request))?;
            let next = self.waiting.remove(index).queued;
            let running = self.running.insert(Running::early(next.clone(), now, start, options));
            Some(
                [Action::HandOver { lockstep, next }].into_iter().chain(running.start_if_warm(now)),
            )
        });
        handover.map_or_else(|| vec![stop], Iterator::collect)
    }

    /// Notes that the running capture has a profiler with `options`, which it can hand over.
    pub fn share_profiler(&mut self, options: ProfilerOptions) {
        if let Some(running) = self.running.as_mut().filter(|it| it.stop_reason.is_none()) {
            running.shared = Some(options);
        }
    }

    /// Ends what triggers asked for, if a person's request could start at `now.step`.
    fn cancel_triggered(&mut self, now: Now) -> Vec<Action> {
        let is_triggered = |queued: &QueuedRequest| queued.spec.origin == Origin::Trigger;
        let mut theirs =
            self.waiting.iter().filter(|it| it.is_for(self.rank) && !is_triggered(&it.queued));
        let Some(wanted) = theirs.find(|waiting| waiting.could_start(now)) else {
            return Vec::new();
        };
        let stop_reason =
            StopReason(Outcome::Cancelled, format!("it gave way to {}", wanted.queued.id));
        if self.running.as_ref().is_some_and(|running| is_triggered(&running.queued)) {
            self.cut_short(stop_reason.clone());
        }
        self.dismiss(is_triggered, stop_reason)
    }

    /// Takes a counter that was set to `now.step`. That is no boundary for a running capture.
    pub fn jump(&mut self, now: Now, peers: &impl Peers) -> Vec<Action> {
        if let Some(running) = &mut self.running {
            running.step = now.step;
        }
        self.arrive(now, peers)
    }

    /// Starts what is due at `now.step`, and dismisses what can no longer start.
    fn arrive(&mut self, now: Now, peers: &impl Peers) -> Vec<Action> {
        let rank = self.rank;
        self.waiting
            .retain(|it| it.is_for(rank) || it.fixed_start.is_some_and(|step| step > now.step));
        let mut actions = Vec::new();
        if self.running.is_none()
            && let Some((index, lockstep)) = waiting::choose(&mut self.waiting, rank, now, peers)
        {
            let queued = self.waiting.remove(index).queued;
            actions = self.begin(queued, now, lockstep);
        }
        for missed in
            self.waiting.extract_if(.., |it| it.fixed_start.is_some_and(|step| step <= now.step))
        {
            let stop_reason = match (missed.fixed_start, &self.running) {
                (Some(step), _) if missed.awaits_admission => StopReason(
                    Outcome::Missed,
                    format!(
                        "step {step} came while earlier captures were being measured for limits.max_total_mb; use a later step, or -1"
                    ),
                ),
                (Some(step), Some(running)) if now.begins(step) => StopReason(
                    Outcome::Missed,
                    format!("capture {} was running at step {step}", running.queued.id),
                ),
                (step, _) => waiting::passed(step.unwrap_or_default(), now.step),
            };
            actions.push(Action::Dismiss(missed.queued, stop_reason));
        }
        actions
    }

    /// Starts `queued` in the middle of `now.step`, or says which capture is in the way.
    pub fn start_now(&mut self, queued: QueuedRequest, now: Now) -> Result<Vec<Action>, Id> {
        if let Some(running) = &self.running {
            return Err(running.queued.id.clone());
        }
        let queued = Arc::new(queued);
        Ok(match queued.spec.refusal.clone() {
            Some(refusal) => vec![Action::Dismiss(queued, StopReason(Outcome::Failed, refusal))],
            None => self.begin(queued, now, false),
        })
    }

    fn begin(&mut self, queued: Arc<QueuedRequest>, now: Now, lockstep: bool) -> Vec<Action> {
        let running = self.running.insert(Running::new(queued.clone(), now, lockstep));
        [Action::Prepare(queued)].into_iter().chain(running.start_if_warm(now)).collect()
    }

    /// Does what cannot wait for a boundary, in a job that has stopped stepping.
    pub fn stalled(&mut self, now: Now) -> Vec<Action> {
        if let Some(running) = &mut self.running {
            let action = running.stalled(now);
            self.running.take_if(|_| matches!(action, Some(Action::Stop { .. })));
            return action.into_iter().collect();
        }
        match self.waiting.iter().position(|it| it.is_for(self.rank) && it.needs_no_steps(now)) {
            Some(index) if !now.exporting => {
                let queued = self.waiting.remove(index).queued;
                self.begin(queued, now, false)
            }
            _ => Vec::new(),
        }
    }

    pub fn is_running(&self, id: &Id) -> bool {
        self.running.as_ref().is_some_and(|running| running.queued.id == *id)
    }

    /// Why the running capture must end, if it must.
    pub fn stop_reason(&mut self, now: Now) -> Option<StopReason> {
        let running = self.running.as_mut()?;
        running.must_end(now).then(|| running.stop_reason.clone())?
    }

    /// Has the running capture end at its next chance.
    pub fn cut_short(&mut self, stop_reason: StopReason) {
        if let Some(running) = &mut self.running {
            running.stop_reason.get_or_insert(stop_reason);
            running.shared = None;
        }
    }

    /// Ends the capture `id` here and now, if it still runs, as having had all its steps.
    pub fn conclude(&mut self, id: &Id) -> Option<Action> {
        Some(self.running.take_if(|running| running.queued.id == *id)?.stop(None))
    }

    /// Ends the running capture here and now.
    pub fn abort(&mut self, stop_reason: StopReason) -> Option<Action> {
        Some(self.running.take()?.stop(Some(stop_reason)))
    }

    /// Ends everything, since the process is leaving the job in step `step`.
    pub fn exit(&mut self, step: u64) -> Vec<Action> {
        let exited = |outcome| StopReason(outcome, format!("the job exited in step {step}"));
        let stop = self.abort(exited(Outcome::Truncated));
        stop.into_iter().chain(self.dismiss(|_| true, exited(Outcome::Missed))).collect()
    }

    /// Ends the waiting requests that are meant.
    pub fn dismiss(
        &mut self,
        is_meant: impl Fn(&QueuedRequest) -> bool,
        stop_reason: StopReason,
    ) -> Vec<Action> {
        let rank = self.rank;
        let meant = self.waiting.extract_if(.., |waiting| is_meant(&waiting.queued));
        meant
            .filter(|it| it.is_for(rank))
            .map(|it| Action::Dismiss(it.queued, stop_reason.clone()))
            .collect()
    }

    /// The first step whose boundary the controller needs to see.
    pub fn wake_step(&self) -> u64 {
        let waiting = self.waiting.iter().map(|waiting| waiting.fixed_start.unwrap_or(0));
        waiting.chain(self.running.as_ref().map(|_| 0)).min().unwrap_or(u64::MAX)
    }

    /// The requests that this rank has taken on and not ended.
    pub fn open_requests(&self) -> impl Iterator<Item = &Id> {
        let waiting = self.waiting.iter().filter(|it| it.is_for(self.rank)).map(|it| &it.queued.id);
        self.running.iter().map(|running| &running.queued.id).chain(waiting)
    }

    pub fn status(&self) -> ScheduleStatus {
        let waiting = self.waiting.iter().filter(|waiting| waiting.is_for(self.rank));
        let next = waiting.min_by_key(|waiting| (waiting.agreed.is_none(), waiting.fixed_start));
        match (&self.running, next) {
            (Some(running), _) => running.status(),
            (None, Some(next)) => next.status(),
            (None, None) => ScheduleStatus { state: State::Idle, ..ScheduleStatus::default() },
        }
    }
}
