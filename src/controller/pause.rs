//! When a rank is held, freed or ended. Pure: commands, steps and time in, decisions out.
//!
//! Every hold has a deadline on the rank's own clock. That is its lease, or sooner if other ranks
//! may be waiting for it in a collective, which is assumed until a client has seen all of them held
//! at this same boundary.
//!
//! A waiting rank sits through the holds of all that it waits for, one after another. So a rank that
//! stops on its own takes all the time since its step began as spent on others' holds. That leaves
//! nothing late in a step that is long by nature, so each also has its part of a reserve.

#[cfg(test)]
mod tests;

use std::time::Duration;

use dyn_prof_monitor::segment::Tally;
use dyn_prof_protocol::id::Id;
use dyn_prof_protocol::pattern::Pattern;
use dyn_prof_protocol::pause::{Control, DEFAULT_LEASE, Pause, PauseState};
use dyn_prof_protocol::text::{counted, printable, shortened};

use super::Now;

/// How many commands may wait for their boundaries. More add nothing: the earliest takes effect.
const MAX_GOALS: usize = 4;
/// The share of a collective's timeout for which a rank may keep the others waiting.
const SAFE_SHARE: f64 = 0.75;
/// A further share, which is split among the ranks so that their holds fit in it end to end.
const RESERVE_SHARE: f64 = 0.15;
/// A rank's record must fit in its slot.
const TEXT_BYTES: usize = 200;

/// The other ranks.
pub trait Voters {
    /// Votes on the boundary of the command `id`, from the one before `step`.
    fn vote_on(&self, id: &Id, step: u64) -> Tally;
}

/// What a rank does at a boundary.
#[derive(Debug, Clone, PartialEq)]
pub enum PauseDecision {
    Go,
    Hold,
    Exit { code: u8, why: String },
}

/// A hold that ended with no command to end it.
#[derive(Debug, Clone, PartialEq)]
pub struct LeaseExpiry {
    pub why: String,
    /// Whether the others may be bound for a pause that this rank has dropped.
    pub must_free_others: bool,
}

/// A boundary that the rank is bound for.
#[derive(Debug)]
struct Goal {
    at: Boundary,
    why: String,
    then: Then,
}

#[derive(Debug, Clone, PartialEq)]
enum Boundary {
    Undecided(Id),
    Before(u64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Then {
    Hold,
    HoldAlone,
    Exit(u8),
}

/// What a rank that is about to be held knows of the job's collectives.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Collectives {
    /// The shortest of their timeouts.
    pub timeout: Duration,
    pub ranks: u32,
    /// For how long this rank may just have been blocked by others that were held.
    pub blocked: Duration,
}

#[derive(Debug)]
struct Hold {
    step: u64,
    why: String,
    module: Option<String>,
    is_alone: bool,
    since: Duration,
    renewed: Duration,
    /// Since when others may have been waiting for it.
    awaited_since: Option<Duration>,
    /// For how long they may have waited before that, for other ranks.
    blocked: Duration,
}

/// A clock that stands still during holds.
#[derive(Debug, Clone, Copy, Default)]
pub struct PauseClock {
    held_since: Option<Duration>,
    /// The time that was spent in holds that are over.
    pub total_held: Duration,
}

impl PauseClock {
    pub fn running_time(self, time: Duration) -> Duration {
        self.held_since.unwrap_or(time).saturating_sub(self.total_held)
    }
}

#[derive(Debug, Default)]
pub struct Pauser {
    pub collectives: Option<Collectives>,
    goals: Vec<Goal>,
    hold: Option<Hold>,
    /// Matches the end of a name to which `.$` was added.
    sought: Option<Pattern>,
    lease: Option<Duration>,
    has_dropped_goal: bool,
    /// The latest step in which a watchpoint asked for a pause.
    hit_step: Option<u64>,
    /// For how long it may have kept others waiting in its latest steps, perhaps in one collective.
    kept_waiting: Vec<(u64, Duration)>,
    total_held: Duration,
    /// The status of an exit that has begun, and that every further boundary repeats.
    pub final_exit: Option<u8>,
}

impl Pauser {
    /// Takes the command `id`, in `step` or at the boundary before it.
    pub fn receive(&mut self, id: Id, control: Control, step: u64, time: Duration) {
        match control {
            Control::RollCall | Control::Discard { .. } => {}
            Control::Terminate { code, at, why } => {
                self.release(time);
                self.drop_pauses();
                let at = at.map_or(Boundary::Undecided(id), Boundary::Before);
                self.add_goal(Goal { at, why, then: Then::Exit(code) });
            }
            _ if self.is_ending() => {}
            Control::Pause { .. } if self.is_held() => {
                self.has_dropped_goal |= self.hold.as_ref().is_some_and(|hold| hold.is_alone);
            }
            Control::Pause { lease_ms } => {
                self.lease = Some(Duration::from_millis(lease_ms));
                let why = "asked by dyn-prof pause".to_owned();
                self.add_goal(Goal { at: Boundary::Undecided(id), why, then: Then::Hold });
            }
            Control::Renew { lease_ms, all_at } if self.is_engaged() => {
                self.lease = Some(Duration::from_millis(lease_ms));
                self.renew(all_at, time);
            }
            Control::Renew { .. } => {}
            Control::Resume => self.free(time),
            Control::Steps { from, count, module } => {
                self.run_on(from, count, module, step, time);
            }
        }
    }

    fn renew(&mut self, all_at: Option<u64>, time: Duration) {
        let Some(hold) = &mut self.hold else { return };
        hold.renewed = time;
        if hold.module.is_none() && all_at == Some(hold.step) {
            (hold.awaited_since, hold.blocked) = (None, Duration::ZERO);
            self.kept_waiting.clear();
        } else {
            hold.awaited_since.get_or_insert(time);
        }
    }

    fn run_on(&mut self, from: u64, count: u64, module: Option<String>, step: u64, time: Duration) {
        // Ranks that are held more than a step apart share no collective, so each counts its own.
        let is_apart = self.is_held() && step > from.saturating_add(1);
        let target = if is_apart { step } else { from }.saturating_add(count);
        self.drop_pauses();
        self.has_dropped_goal = false;
        if self.hold.as_ref().is_some_and(|hold| hold.module.is_none() && hold.step >= target) {
            return self.renew(None, time);
        }
        self.release(time);
        let why = match &module {
            Some(glob) => format!("a whole step passed, and no module that matches {glob} ran"),
            None if count == 0 => "asked by dyn-prof pause".to_owned(),
            None => format!("ran {}", counted(count as usize, "step")),
        };
        self.sought = module.map(|glob| format!("{}.$", glob.trim_matches('.')).into());
        self.add_goal(Goal { at: Boundary::Before(target), why, then: Then::Hold });
    }

    fn add_goal(&mut self, goal: Goal) {
        if self.goals.len() < MAX_GOALS {
            self.goals.push(goal);
        }
    }

    /// Takes the boundary before `now.step`, and takes it again after each hold there.
    pub fn boundary(&mut self, now: Now, voters: &impl Voters) -> PauseDecision {
        for goal in &mut self.goals {
            if let Boundary::Undecided(id) = &goal.at
                && let Tally::Decided(step) = voters.vote_on(id, now.step)
            {
                goal.at = Boundary::Before(if now.lags(step) { now.step } else { step });
            }
        }
        let is_due = |goal: &Goal| matches!(goal.at, Boundary::Before(step) if step <= now.step);
        if let Some(index) = self.goals.iter().position(is_due) {
            let Goal { why, then, .. } = self.goals.remove(index);
            if let Then::Exit(code) = then {
                *self = Self { total_held: self.total_held, ..Self::default() };
                return PauseDecision::Exit { code, why };
            }
            self.begin_hold(&why, None, then == Then::HoldAlone, now.step, now.time);
        }
        if self.is_held() { PauseDecision::Hold } else { PauseDecision::Go }
    }

    /// Notes that any hold in `step` is after a hit.
    pub fn note_hit(&mut self, step: u64) {
        self.hit_step = Some(step);
    }

    /// Has the rank hold at the boundary before `step`, whatever the others do.
    pub fn hold_before(&mut self, step: u64, why: String) {
        if self.goals.iter().all(|goal| goal.then == Then::Hold) {
            self.has_dropped_goal |= self.goals.iter().any(|goal| goal.then == Then::Hold);
            self.drop_pauses();
            self.add_goal(Goal { at: Boundary::Before(step), why, then: Then::HoldAlone });
        }
    }

    /// Holds the rank at `module`, within `step`, unless the job is ending.
    pub fn hold_within(&mut self, step: u64, why: &str, module: &str, time: Duration) {
        if !self.is_ending() {
            // Those that seek a module stop there too, and have leases of their own.
            self.has_dropped_goal |= !self.goals.is_empty() && !self.is_seeking();
            self.begin_hold(why, Some(module), true, step, time);
        }
    }

    fn begin_hold(
        &mut self,
        why: &str,
        module: Option<&str>,
        is_alone: bool,
        step: u64,
        time: Duration,
    ) {
        self.drop_pauses();
        self.kept_waiting.retain(|(then, _)| step.abs_diff(*then) <= 1);
        let fitted = |text| shortened(&printable(text), TEXT_BYTES);
        self.hold.get_or_insert(Hold {
            step,
            why: fitted(why),
            module: module.map(fitted),
            is_alone,
            since: time,
            renewed: time,
            awaited_since: Some(time),
            blocked: self.collectives.filter(|_| is_alone).map_or(Duration::ZERO, |it| it.blocked),
        });
    }

    /// Frees the rank if its hold has reached its deadline.
    pub fn expire(&mut self, time: Duration) -> Option<LeaseExpiry> {
        let (deadline, hold) = self.deadline().zip(self.hold.as_ref())?;
        if time < deadline {
            return None;
        }
        let why = match self.collectives.filter(|_| deadline < self.lease_end(hold)) {
            Some(Collectives { timeout, .. }) => format!(
                "other ranks may be waiting for it in a collective, which times out after {timeout:?}"
            ),
            None => format!("its lease of {:?} ran out", self.lease()),
        };
        let must_free_others = self.has_dropped_goal;
        self.free(time);
        Some(LeaseExpiry { why, must_free_others })
    }

    /// When the present hold ends, unless a command comes first.
    pub fn deadline(&self) -> Option<Duration> {
        let hold = self.hold.as_ref()?;
        let spent = self.kept_waiting.iter().map(|(_, time)| *time).sum();
        let safe_end = hold.awaited_since.zip(self.collectives).map(|(since, collectives)| {
            let Collectives { timeout, ranks, .. } = collectives;
            let unspent = timeout.mul_f64(SAFE_SHARE).saturating_sub(hold.blocked);
            let reserve = timeout.mul_f64(RESERVE_SHARE) / ranks.max(1);
            since.saturating_add(unspent.max(reserve).saturating_sub(spent))
        });
        Some(self.lease_end(hold).min(safe_end.unwrap_or(Duration::MAX)))
    }

    fn lease(&self) -> Duration {
        self.lease.unwrap_or(DEFAULT_LEASE)
    }

    fn lease_end(&self, hold: &Hold) -> Duration {
        hold.renewed.saturating_add(self.lease())
    }

    /// Lets the rank run freely. An exit that was ordered still comes.
    pub fn free(&mut self, time: Duration) {
        self.release(time);
        self.drop_pauses();
        (self.lease, self.has_dropped_goal) = (None, false);
    }

    fn release(&mut self, time: Duration) {
        let Some(hold) = self.hold.take() else { return };
        self.total_held += time.saturating_sub(hold.since);
        let awaited = hold.awaited_since.map(|since| (hold.step, time.saturating_sub(since)));
        self.kept_waiting.extend(awaited);
    }

    fn drop_pauses(&mut self) {
        self.goals.retain(|goal| matches!(goal.then, Then::Exit(_)));
        self.sought = None;
    }

    /// Keeps the number of steps to each goal when the counter is set from `old` to `new`.
    pub fn jump(&mut self, old: u64, new: u64) {
        for goal in &mut self.goals {
            if let Boundary::Before(step) = &mut goal.at {
                *step = new.saturating_add(step.saturating_sub(old));
            }
        }
    }

    pub fn is_held(&self) -> bool {
        self.hold.is_some()
    }

    /// Whether it is held, or bound for anything.
    pub fn is_engaged(&self) -> bool {
        self.is_held() || !self.goals.is_empty()
    }

    fn is_ending(&self) -> bool {
        self.goals.iter().any(|goal| matches!(goal.then, Then::Exit(_)))
    }

    pub fn is_seeking(&self) -> bool {
        self.sought.is_some()
    }

    /// Whether it should hold at the module `name`. One that is only within that sought is not it.
    pub fn seeks(&self, name: &str) -> bool {
        self.sought.as_ref().is_some_and(|pattern| pattern.matches(&format!("{name}.$")))
    }

    pub fn clock(&self) -> PauseClock {
        PauseClock {
            held_since: self.hold.as_ref().map(|it| it.since),
            total_held: self.total_held,
        }
    }

    /// The first step whose boundary it needs to see.
    pub fn wake_step(&self) -> u64 {
        if self.final_exit.is_some() {
            return 0;
        }
        let step_of = |goal: &Goal| match goal.at {
            Boundary::Before(step) if !self.is_seeking() => step,
            _ => 0,
        };
        self.goals.iter().map(step_of).min().unwrap_or(u64::MAX)
    }

    pub fn pause_state(&self) -> PauseState {
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let pause = self.hold.as_ref().zip(self.deadline()).map(|(hold, deadline)| Pause {
            why: hold.why.clone(),
            module: hold.module.clone(),
            is_alone: hold.is_alone,
            is_after_hit: self.hit_step == Some(hold.step),
            lease_ms: self.lease().as_millis() as u64,
            since_ns: nanos(hold.since),
            until_ns: nanos(deadline),
        });
        let undecided = self.goals.iter().filter_map(|goal| match &goal.at {
            Boundary::Undecided(id) => Some(id.clone()),
            Boundary::Before(_) => None,
        });
        let (is_bound, undecided) = (!self.goals.is_empty(), undecided.collect());
        PauseState { pause, is_bound, undecided, ..PauseState::default() }
    }
}
