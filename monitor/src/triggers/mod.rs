//! When a standing rule fires. Pure: looks at the ranks in, firings out.
//!
//! The monitor works this out from the step times in the segment, so a step pays nothing for it.

pub mod fault;
mod slow_steps;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use dyn_prof_protocol::id::Token;
use dyn_prof_protocol::message::{CaptureSpec, Cause, Command, Origin};
use dyn_prof_protocol::request::{Condition, ParsedRequest, Start, Trigger};
use dyn_prof_protocol::status::{median, millis};
use serde::{Deserialize, Serialize};

use self::slow_steps::SlowSteps;

/// How often the ranks should be looked at while something is under way.
pub const TICK: Duration = Duration::from_millis(50);
/// And otherwise, since a thread's waking costs more than all that it then does.
const CALM_TICK: Duration = Duration::from_millis(250);
/// How long after a sign of something the looks stay frequent.
const ALERT: Duration = Duration::from_secs(1);
/// At most this many steps should pass between looks: half of those whose times a rank shows.
const STEPS_PER_LOOK: usize = 64;
/// For how long after a capture steps are not judged: other hosts may still be exporting.
const QUIET_AFTER_CAPTURE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub struct RankSample {
    pub token: Token,
    pub rank: u32,
    pub world_size: Option<u32>,
    pub step: u64,
    /// For how long.
    pub in_step: Duration,
    /// The times of the steps before, oldest first.
    pub times: Vec<Duration>,
    /// Whether it is making or finishing a capture.
    pub is_capturing: bool,
    /// How many receipts it has written.
    pub receipts: u64,
}

/// What the triggers have done, which a monitor hands on to the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History(Vec<Fired>);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Fired {
    key: u64,
    count: u32,
    at: Duration,
    step: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Firing {
    pub name: String,
    /// The same for each host that fires for the same reason.
    pub occasion: u64,
    pub command: Command,
    /// The slow steps that fired it, if the rank at fault for them has yet to be found.
    pub unexplained: Option<Range<u64>>,
}

#[derive(Debug, Default)]
struct RankHistory {
    step: u64,
    receipts: u64,
    /// Steps that began before this one may have been slowed by a capture.
    clean_from: u64,
    /// One for each trigger.
    slow_steps: Vec<SlowSteps>,
}

#[derive(Debug, Default)]
pub struct Triggers {
    triggers: Vec<(u64, Trigger)>,
    history: History,
    ranks: HashMap<Token, RankHistory>,
    quiet_until: Duration,
    alert_until: Duration,
    tick: Option<Duration>,
}

impl Triggers {
    /// Follows `triggers` from now on. Those that are unchanged keep their `history`.
    pub fn new(triggers: Vec<Trigger>, mut history: History) -> Self {
        let triggers: Vec<_> = triggers.into_iter().map(|it| (it.key(), it)).collect();
        history.0.retain(|fired| triggers.iter().any(|(key, _)| *key == fired.key));
        Self { triggers, history, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.triggers.is_empty()
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// Judges no step before `time`.
    pub fn be_quiet_until(&mut self, time: Duration) {
        self.quiet_until = self.quiet_until.max(time);
    }

    /// Has the next looks come soon.
    pub fn be_alert(&mut self, now: Duration) {
        self.alert_until = now + ALERT;
    }

    /// How soon after the last look the next should come.
    pub fn tick(&self) -> Duration {
        self.tick.unwrap_or(CALM_TICK)
    }

    fn plan_tick(&self, ranks: &[RankSample], now: Duration) -> Duration {
        let mut slow_steps = self.ranks.values().flat_map(|rank| &rank.slow_steps);
        if now < self.alert_until.max(self.quiet_until) || slow_steps.any(SlowSteps::is_in_run) {
            return TICK;
        }
        let latest = ranks.iter().filter_map(|rank| rank.times.last_chunk::<STEPS_PER_LOOK>());
        latest.map(|times| times.iter().sum()).fold(CALM_TICK, Duration::min).max(TICK)
    }

    /// Takes a look at all of the host's ranks at `now`. A step to start at must be `notice` away.
    pub fn look(
        &mut self,
        ranks: &[RankSample],
        now: Duration,
        notice: Duration,
    ) -> Option<Firing> {
        self.ranks.retain(|token, _| ranks.iter().any(|rank| rank.token == *token));
        let has_answered = |rank: &RankSample| {
            self.ranks.get(&rank.token).is_some_and(|it| it.receipts != rank.receipts)
        };
        let is_capturing = ranks.iter().any(|rank| rank.is_capturing);
        if is_capturing || ranks.iter().any(has_answered) {
            self.be_quiet_until(now + QUIET_AFTER_CAPTURE);
        }
        let runs: Vec<_> = ranks.iter().flat_map(|rank| self.follow(rank, now)).collect();
        self.tick = Some(self.plan_tick(ranks, now));

        let (key, step, firing) =
            self.triggers.iter().enumerate().find_map(|(index, (key, trigger))| {
                let fired = self.history.0.iter().find(|fired| fired.key == *key);
                let is_spent = |it: &Fired| {
                    it.count >= trigger.max_captures
                        || now.saturating_sub(it.at) < trigger.cooldown()
                };
                if fired.is_some_and(is_spent) {
                    return None;
                }
                let mut unexplained = None;
                let (step, occasion, command) = match trigger.condition {
                    Condition::SlowStep { count, .. } => {
                        let own = runs.iter().filter(|(of, _)| *of == index);
                        let mut cause = own.min_by_key(|(_, cause)| cause.step)?.1.clone();
                        // In a synchronous job, a rank that waits is as slow as the one at fault.
                        if ranks.iter().any(|it| it.rank > 0 || it.world_size > Some(1)) {
                            let end = cause.step + 1;
                            unexplained = Some(end.saturating_sub(count as u64)..end);
                            cause.rank = None;
                        }
                        (cause.step, *key, capture(trigger, Start::Soon, cause))
                    }
                    Condition::EverySteps(period) => {
                        let fastest =
                            ranks.iter().max_by_key(|rank| rank.step).filter(|_| !is_capturing)?;
                        let step = upcoming(fastest, period, notice)?;
                        let cause = cause(trigger, fastest.rank, fastest.step, &fastest.times);
                        (step, key ^ step, capture(trigger, Start::At(step), cause))
                    }
                    Condition::StallSeconds(seconds) => {
                        // A rank that has made no step yet is starting up.
                        let is_stuck = |it: &&RankSample| {
                            !it.times.is_empty() && it.in_step.as_secs_f64() >= seconds
                        };
                        let stuck = ranks.iter().filter(is_stuck).min_by_key(|rank| rank.step)?;
                        let why = format!(
                            "{}: rank {} has been in step {} for {seconds} s",
                            trigger.name, stuck.rank, stuck.step
                        );
                        (stuck.step, *key, Command::Stacks { why: Some(why) })
                    }
                };
                let firing = Firing { name: trigger.name.clone(), occasion, command, unexplained };
                fired.is_none_or(|fired| fired.step != step).then_some((*key, step, firing))
            })?;
        self.note_fired(key, step, now);
        Some(firing)
    }

    /// Notes that another host's trigger `name` has fired, which counts for this host's too.
    pub fn hear(&mut self, name: &str, start: Start, now: Duration) {
        let step = if let Start::At(step) = start { step } else { 0 };
        let is_news = |key: &u64| {
            self.history
                .0
                .iter()
                .all(|it| it.key != *key || now.saturating_sub(it.at) > QUIET_AFTER_CAPTURE * 5)
        };
        let key = self.triggers.iter().find(|(_, it)| it.name == name).map(|(key, _)| *key);
        if let Some(key) = key.filter(is_news) {
            self.note_fired(key, step, now);
        }
    }

    fn note_fired(&mut self, key: u64, step: u64, at: Duration) {
        let before = self.history.0.extract_if(.., |fired| fired.key == key).next();
        self.history.0.push(Fired {
            key,
            count: before.map_or(0, |it| it.count).saturating_add(1),
            at,
            step,
        });
    }

    /// Takes the steps that `rank` has ended since the last look. Returns the runs of slow ones,
    /// each with the index of its trigger.
    fn follow(&mut self, rank: &RankSample, now: Duration) -> Vec<(usize, Cause)> {
        // What it did before we looked, or under another count, can teach but not fire.
        let known = self.ranks.remove(&rank.token).filter(|it| it.step <= rank.step);
        let is_new = known.is_none();
        let mut seen = known.unwrap_or_default();
        seen.slow_steps.resize_with(self.triggers.len(), SlowSteps::default);
        if now < self.quiet_until {
            seen.clean_from = rank.step.saturating_add(1);
            seen.slow_steps.iter_mut().for_each(SlowSteps::interrupt);
        }
        let first = rank.step.saturating_sub(rank.times.len() as u64);
        let from = seen.step.max(seen.clean_from);
        let mut runs = Vec::new();
        for (step, &time) in (first..rank.step).zip(&rank.times).filter(|(step, _)| *step >= from) {
            for (index, ((_, trigger), slow_steps)) in
                self.triggers.iter().zip(&mut seen.slow_steps).enumerate()
            {
                match trigger.condition {
                    Condition::SlowStep { .. } if is_new => slow_steps.learn(time),
                    Condition::SlowStep { factor, count } => {
                        let times = slow_steps.judge(time, factor, count);
                        runs.extend(
                            times.map(|times| (index, cause(trigger, rank.rank, step + 1, &times))),
                        );
                    }
                    _ => {}
                }
            }
        }
        self.ranks
            .insert(rank.token, RankHistory { step: rank.step, receipts: rank.receipts, ..seen });
        runs
    }
}

/// The next multiple of `period` that can still be asked for, once it is near.
fn upcoming(rank: &RankSample, period: u64, notice: Duration) -> Option<u64> {
    let step_time = median(rank.times.clone())?;
    let steps_in = |time: Duration| time.div_duration_f64(step_time) as u64;
    let earliest = rank.step.saturating_add(steps_in(notice)).saturating_add(2);
    let step = earliest.checked_next_multiple_of(period)?;
    (step - earliest <= steps_in(TICK * 20).saturating_add(2)).then_some(step)
}

/// For a rank that is in `step`, after `times`.
fn cause(trigger: &Trigger, rank: u32, step: u64, times: &[Duration]) -> Cause {
    let step_ms = times.iter().copied().map(millis).collect();
    Cause { name: trigger.name.clone(), rank: Some(rank), step: step.saturating_sub(1), step_ms }
}

fn capture(trigger: &Trigger, start: Start, cause: Cause) -> Command {
    let mut parsed = ParsedRequest { request: trigger.request.clone(), warnings: Vec::new() };
    parsed.request.start_step = start;
    Command::Capture(Box::new(CaptureSpec {
        trigger: Some(cause),
        ..CaptureSpec::new(Origin::Trigger, parsed)
    }))
}
