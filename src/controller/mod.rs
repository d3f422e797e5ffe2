//! When a rank captures. Pure: steps, time and messages in, actions out.
//!
//! It knows nothing of files, threads or frameworks, and of the other ranks only what [`Peers`]
//! tells it.

mod discard;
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

pub use self::discard::Discard;
pub use self::handover::ProfilerOptions;
use self::handover::Queue;
pub use self::pause::{Collectives, Pauser, Verdict, Voters};
use self::running::Running;
use self::waiting::Waiting;

/// How many requests may wait.
const QUEUE: usize = 8;
/// How many ids are remembered, so that a message that arrives twice acts once.
const REMEMBERED: usize = 1024;
/// A rank that is this many steps and this long behind the others no longer keeps step with them.
pub const LAG: (u64, Duration) = (64, Duration::from_secs(10));

/// A request, with its id.
#[derive(Debug, PartialEq)]
pub struct Ask {
    pub id: Id,
    pub spec: CaptureSpec,
    /// Whether only this host's ranks take part.
    pub local: bool,
}

impl Ask {
    /// The first step that is not recorded, given the one after the window. `None` is endless.
    fn stop_step(&self, window_end: Option<u64>) -> Option<u64> {
        let named = self.spec.request.last_step().map(|last| last + 1);
        window_end.filter(|&end| end < MAX_STEP).into_iter().chain(named).min()
    }
}

/// Why a request is not done.
#[derive(Debug, Clone, PartialEq)]
pub struct Shortfall(pub Outcome, pub String);

/// What the rank must do, in order.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Begin a capture's warm-up.
    Prepare(Arc<Ask>),
    /// Begin recording, with this step.
    Start(u64),
    /// Go on recording, with this step.
    Step(u64),
    /// End the capture.
    Stop { lockstep: bool, shortfall: Option<Shortfall> },
    /// End the capture, and keep its profiler running for the warm-up of `next`.
    HandOver { lockstep: bool, next: Arc<Ask> },
    /// Answer a request that never ran.
    Dismiss(Arc<Ask>, Shortfall),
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
    fn busy(&self, ask: &Ask) -> Busy;
    fn tally(&self, ask: &Ask, question: Question) -> Tally;
    /// Votes from the boundary before `step`.
    fn vote(&self, ask: &Ask, question: Question, step: u64) -> Tally;
}

/// What `status` shows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outlook {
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
    heard: VecDeque<u64>,
}

impl Controller {
    /// Whether it has taken the message `id` lately.
    pub fn has_heard(&self, id: &Id) -> bool {
        self.heard.contains(&id.key())
    }

    /// Takes a message. `earliest` is the first step whose boundary is still to come.
    pub fn hear(&mut self, message: Message, earliest: u64) -> Vec<Action> {
        if self.has_heard(&message.id) {
            return Vec::new();
        }
        self.heard.truncate(REMEMBERED);
        self.heard.push_front(message.id.key());

        let cancelled = |reason: &str| Shortfall(Outcome::Cancelled, reason.to_owned());
        let is_save = |ask: &Ask| ask.spec.origin == Origin::Save;
        match message.command {
            Command::Control(_)
            | Command::Rules(_)
            | Command::Stacks { .. }
            | Command::Query(_) => Vec::new(),
            Command::Withdraw => {
                self.dismiss(is_save, cancelled("the file was saved with start_step 0"))
            }
            Command::Cancel(only) => {
                let is_meant = |ask: &Ask| only.as_ref().is_none_or(|id| *id == ask.id);
                let shortfall = cancelled("cancelled by a command");
                if self.running.as_ref().is_some_and(|running| is_meant(&running.ask)) {
                    self.cut_short(shortfall.clone());
                }
                self.dismiss(is_meant, shortfall)
            }
            Command::Capture(spec) => {
                let ask = Ask { id: message.id, spec: *spec, local: message.local };
                let replaced = cancelled(&format!("replaced by a newer save, {}", ask.id));
                let mut actions = self.dismiss(|other| is_save(&ask) && is_save(other), replaced);
                actions.extend(self.enqueue(Waiting::new(Arc::new(ask)), earliest));
                actions
            }
        }
    }

    /// Takes a request that was saved before the job began, and that starts at `step`.
    pub fn arm(&mut self, message: Message, step: u64) -> Vec<Action> {
        let Command::Capture(spec) = message.command else { return Vec::new() };
        self.heard.push_front(message.id.key());
        let ask = Arc::new(Ask { id: message.id, spec: *spec, local: message.local });
        self.enqueue(Waiting::at(ask, step), step).into_iter().collect()
    }

    /// Sets whether the request `id` must wait for its verdict. It still joins ranks that have theirs.
    pub fn withhold(&mut self, id: &Id, is_withheld: bool) {
        let meant = self.waiting.iter_mut().filter(|waiting| waiting.ask.id == *id);
        meant.for_each(|waiting| waiting.is_withheld = is_withheld);
    }

    fn enqueue(&mut self, new: Waiting, earliest: u64) -> Option<Action> {
        let ask = new.ask.clone();
        if self.waiting.len() >= QUEUE {
            self.waiting.retain(|waiting| waiting.is_for(self.rank));
        }
        let shortfall = match (&ask.spec.refusal, ask.spec.request.start_step) {
            (Some(refusal), _) => Shortfall(Outcome::Failed, refusal.clone()),
            (_, Start::Off) => {
                Shortfall(Outcome::Failed, "start_step is 0, which is off".to_owned())
            }
            (_, Start::First) if new.appointment().is_none() => Shortfall(
                Outcome::Missed,
                "the job's first step has begun; save this before the job starts, or use -1"
                    .to_owned(),
            ),
            (_, Start::At(step)) if step < earliest => waiting::passed(step, earliest - 1),
            _ if self.waiting.len() >= QUEUE => Shortfall(
                Outcome::Failed,
                format!("{QUEUE} requests are waiting already; wait for them, or cancel"),
            ),
            _ => {
                self.waiting.push(new);
                return None;
            }
        };
        ask.spec.request.selects(self.rank).then_some(Action::Dismiss(ask, shortfall))
    }

    /// Takes the boundary before `now.step`.
    pub fn boundary(&mut self, mut now: Now, peers: &impl Peers) -> Vec<Action> {
        let mut actions = self.make_way(now);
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
            let Action::Stop { lockstep, shortfall: None } = stop else { return None };
            let took = now.time.saturating_sub(ended.began);
            let (index, start) =
                self.queue(now).follower(&ended.ask.spec.request, now.step - now.skipped, took)?;
            let options =
                ended.shared.filter(|it| it.serve(&self.waiting[index].ask.spec.request))?;
            let next = self.waiting.remove(index).ask;
            let running = self.running.insert(Running::early(next.clone(), now, start, options));
            Some(
                [Action::HandOver { lockstep, next }].into_iter().chain(running.start_if_warm(now)),
            )
        });
        handover.map_or_else(|| vec![stop], Iterator::collect)
    }

    fn queue(&self, now: Now) -> Queue<'_> {
        Queue {
            waiting: &self.waiting,
            rank: self.rank,
            step_time: now.step_time.unwrap_or_default(),
        }
    }

    /// The options for a profiler that starts at `now.step`, with those of all that it may serve.
    pub fn profiler_options(&self, ask: &Ask, now: Now) -> ProfilerOptions {
        self.queue(now).options_from(&ask.spec.request, now.step)
    }

    /// Notes that the running capture has a profiler with `options`, which it can hand over.
    pub fn share_profiler(&mut self, options: ProfilerOptions) {
        if let Some(running) = self.running.as_mut().filter(|it| it.shortfall.is_none()) {
            running.shared = Some(options);
        }
    }

    /// Ends what triggers asked for, if a person's request could start at `now.step`.
    fn make_way(&mut self, now: Now) -> Vec<Action> {
        let is_triggered = |ask: &Ask| ask.spec.origin == Origin::Trigger;
        let mut theirs =
            self.waiting.iter().filter(|it| it.is_for(self.rank) && !is_triggered(&it.ask));
        let Some(wanted) = theirs.find(|waiting| waiting.could_start(now)) else {
            return Vec::new();
        };
        let shortfall = Shortfall(Outcome::Cancelled, format!("it gave way to {}", wanted.ask.id));
        if self.running.as_ref().is_some_and(|running| is_triggered(&running.ask)) {
            self.cut_short(shortfall.clone());
        }
        self.dismiss(is_triggered, shortfall)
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
            .retain(|it| it.is_for(rank) || it.appointment().is_some_and(|step| step > now.step));
        let mut actions = Vec::new();
        if self.running.is_none()
            && let Some((index, lockstep)) = waiting::choose(&mut self.waiting, rank, now, peers)
        {
            let ask = self.waiting.remove(index).ask;
            actions = self.begin(ask, now, lockstep);
        }
        for missed in
            self.waiting.extract_if(.., |it| it.appointment().is_some_and(|step| step <= now.step))
        {
            let shortfall = match (missed.appointment(), &self.running) {
                (Some(step), _) if missed.is_withheld => Shortfall(
                    Outcome::Missed,
                    format!(
                        "step {step} came while earlier captures were being measured for limits.max_total_mb; use a later step, or -1"
                    ),
                ),
                (Some(step), Some(running)) if now.begins(step) => Shortfall(
                    Outcome::Missed,
                    format!("capture {} was running at step {step}", running.ask.id),
                ),
                (step, _) => waiting::passed(step.unwrap_or_default(), now.step),
            };
            actions.push(Action::Dismiss(missed.ask, shortfall));
        }
        actions
    }

    /// Starts `ask` in the middle of `now.step`, or says which capture is in the way.
    pub fn start_now(&mut self, ask: Ask, now: Now) -> Result<Vec<Action>, Id> {
        if let Some(running) = &self.running {
            return Err(running.ask.id.clone());
        }
        let ask = Arc::new(ask);
        Ok(match ask.spec.refusal.clone() {
            Some(refusal) => vec![Action::Dismiss(ask, Shortfall(Outcome::Failed, refusal))],
            None => self.begin(ask, now, false),
        })
    }

    fn begin(&mut self, ask: Arc<Ask>, now: Now, lockstep: bool) -> Vec<Action> {
        let running = self.running.insert(Running::new(ask.clone(), now, lockstep));
        [Action::Prepare(ask)].into_iter().chain(running.start_if_warm(now)).collect()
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
                let ask = self.waiting.remove(index).ask;
                self.begin(ask, now, false)
            }
            _ => Vec::new(),
        }
    }

    pub fn is_running(&self, id: &Id) -> bool {
        self.running.as_ref().is_some_and(|running| running.ask.id == *id)
    }

    /// Why the running capture must end, if it must.
    pub fn shortfall(&mut self, now: Now) -> Option<Shortfall> {
        let running = self.running.as_mut()?;
        running.must_end(now).then(|| running.shortfall.clone())?
    }

    /// Has the running capture end at its next chance.
    pub fn cut_short(&mut self, shortfall: Shortfall) {
        if let Some(running) = &mut self.running {
            running.shortfall.get_or_insert(shortfall);
            running.shared = None;
        }
    }

    /// Ends the capture `id` here and now, if it still runs, as having had all its steps.
    pub fn conclude(&mut self, id: &Id) -> Option<Action> {
        Some(self.running.take_if(|running| running.ask.id == *id)?.stop(None))
    }

    /// Ends the running capture here and now.
    pub fn abort(&mut self, shortfall: Shortfall) -> Option<Action> {
        Some(self.running.take()?.stop(Some(shortfall)))
    }

    /// Ends everything, since the process is leaving the job in step `step`.
    pub fn exit(&mut self, step: u64) -> Vec<Action> {
        let exited = |outcome| Shortfall(outcome, format!("the job exited in step {step}"));
        let stop = self.abort(exited(Outcome::Truncated));
        stop.into_iter().chain(self.dismiss(|_| true, exited(Outcome::Missed))).collect()
    }

    /// Ends the waiting requests that are meant.
    pub fn dismiss(
        &mut self,
        is_meant: impl Fn(&Ask) -> bool,
        shortfall: Shortfall,
    ) -> Vec<Action> {
        let rank = self.rank;
        let meant = self.waiting.extract_if(.., |waiting| is_meant(&waiting.ask));
        meant
            .filter(|it| it.is_for(rank))
            .map(|it| Action::Dismiss(it.ask, shortfall.clone()))
            .collect()
    }

    /// The first step whose boundary the controller needs to see.
    pub fn wake_step(&self) -> u64 {
        let waiting = self.waiting.iter().map(|waiting| waiting.appointment().unwrap_or(0));
        waiting.chain(self.running.as_ref().map(|_| 0)).min().unwrap_or(u64::MAX)
    }

    /// The requests that this rank has taken on and not ended.
    pub fn open_requests(&self) -> impl Iterator<Item = &Id> {
        let waiting = self.waiting.iter().filter(|it| it.is_for(self.rank)).map(|it| &it.ask.id);
        self.running.iter().map(|running| &running.ask.id).chain(waiting)
    }

    pub fn outlook(&self) -> Outlook {
        let waiting = self.waiting.iter().filter(|waiting| waiting.is_for(self.rank));
        let next = waiting.min_by_key(|waiting| (waiting.agreed.is_none(), waiting.appointment()));
        match (&self.running, next) {
            (Some(running), _) => running.outlook(),
            (None, Some(next)) => next.outlook(),
            (None, None) => Outlook { state: State::Idle, ..Outlook::default() },
        }
    }
}
