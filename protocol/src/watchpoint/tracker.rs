//! One watchpoint at work: what it has seen, and which hits are recorded. Pure.

use std::collections::HashMap;

use dyn_prof_analysis::conditions::{
    Blame, Evaluation, Moment, Observation, ObservedTensor, OriginSearch, Overflows,
};

use super::{Action, Hit, LeftOut, NewHit, Watchpoint, WatchpointStatus};
use crate::FORMAT;
use crate::stacks::is_jobs_own;

/// How often a tensor's condition may come back and still be recorded each time.
const MAX_RETURNS: u64 = 100;
const MAX_HITS_A_STEP: u64 = 100;
const MAX_HITS: u64 = 1000;
const MAX_LOGGED: u64 = 10;
const MAX_DUMPS: u64 = 3;
const MAX_WARNINGS: usize = 8;
/// More tensors than any model has. A job that makes up new names for ever has them forgotten.
const MAX_STREAKS: usize = 1 << 17;

pub struct Tracker {
    pub status: WatchpointStatus,
    pub is_rule: bool,
    /// How many of its warnings have been passed on.
    logged_warnings: usize,
    has_matched: bool,
    streaks: HashMap<String, Streak>,
    actions: u64,
    /// The last of its steps in which something overflowed.
    overflowed: Option<u64>,
    scaled_overflows: Overflows,
    step: ThisStep,
}

/// The steps in which the condition has held for one tensor.
#[derive(Default)]
struct Streak {
    latest: Option<u64>,
    times: u64,
    onsets: u64,
}

#[derive(Default)]
struct ThisStep {
    number: u64,
    origin: OriginSearch,
    hits: u64,
    has_acted: bool,
    has_nothing_to_see: bool,
    has_broken_buffer: bool,
}

impl Tracker {
    pub fn new(watchpoint: Watchpoint, is_rule: bool) -> Self {
        Self {
            status: WatchpointStatus {
                id: watchpoint.id(),
                left_out: LeftOut {
                    watchpoint: watchpoint.id(),
                    condition: watchpoint.condition.name().to_owned(),
                    ..LeftOut::default()
                },
                watchpoint,
                steps: 0,
                hits: 0,
                warnings: Vec::new(),
            },
            is_rule,
            logged_warnings: 0,
            has_matched: false,
            streaks: HashMap::new(),
            actions: 0,
            overflowed: None,
            scaled_overflows: Overflows::default(),
            step: ThisStep::default(),
        }
    }

    pub fn watchpoint(&self) -> &Watchpoint {
        &self.status.watchpoint
    }

    pub fn at(&mut self, step: u64) -> &mut Self {
        self.step.number = step;
        self
    }

    pub fn look(&mut self, observation: &Observation) -> Vec<NewHit> {
        if observation.moment.is_exchange() {
            self.step.origin.follow(observation);
            return Vec::new();
        }
        // Once the step is broken, its gradients are so for another reason.
        let is_excused = !self.step.origin.is_broken()
            && self.scaled_overflows.excuse(observation, self.step.number);
        let watchpoint = self.watchpoint();
        let is_chosen = |it: &&ObservedTensor| {
            watchpoint.chooses(observation.moment, &observation.entry, &it.name)
        };
        let chosen: Vec<_> = observation.tensors.iter().filter(is_chosen).collect();
        let is_urgent = watchpoint.guards_gradients()
            && !matches!(observation.moment, Moment::Output | Moment::Weight);
        let is_traced = is_urgent
            || watchpoint.condition.is_overflow()
                && matches!(
                    observation.moment,
                    Moment::Output | Moment::PassedGradient | Moment::Loss
                );
        let is_overflow = watchpoint.condition.is_overflow();
        self.has_matched |= !chosen.is_empty();
        if is_excused {
            self.step.origin.forget_exchanges();
            return Vec::new();
        }
        let (chosen, unseen): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(|it| it.stats.is_some());
        for tensor in unseen {
            self.judge(observation, tensor, None);
        }
        if is_overflow && observation.moment == Moment::Buffer {
            return self.look_at_buffers(observation, &chosen).into_iter().collect();
        }
        if is_traced && !chosen.is_empty() {
            let origin = &mut self.step.origin;
            let blame =
                origin.follow(observation).or_else(|| is_urgent.then(|| origin.end_pass())?);
            return self.blame(blame);
        }
        chosen.into_iter().filter_map(|tensor| self.judge(observation, tensor, None)).collect()
    }

    /// Whether it chooses every tensor, and would learn nothing from those that are finite.
    pub fn ignores_finite(&self) -> bool {
        let Watchpoint { condition, patterns, .. } = self.watchpoint();
        condition.is_overflow()
            && patterns.is_empty()
            && self.has_matched
            && !self.step.origin.is_undecided()
    }

    /// A broken buffer may harm nothing until evaluation, so it is a hit apart from the step's origin.
    fn look_at_buffers(
        &mut self,
        observation: &Observation,
        buffers: &[&ObservedTensor],
    ) -> Option<NewHit> {
        let buffer = buffers.iter().find(|it| it.is_broken_buffer())?;
        let follows = self.step.origin.is_broken() || self.overflowed == Some(self.status.steps);
        if follows || std::mem::replace(&mut self.step.has_broken_buffer, true) {
            return None;
        }
        self.judge(observation, buffer, None)
    }

    pub fn end_pass(&mut self) -> Vec<NewHit> {
        let blame = self.step.origin.end_pass();
        self.blame(blame)
    }

    pub fn skip_update(&mut self) {
        self.step.has_nothing_to_see = self.watchpoint().condition.moment() == Moment::Update;
    }

    /// Ends a step that it looked at from the start.
    pub fn end_step(&mut self) {
        self.status.steps += 1;
        let step = std::mem::take(&mut self.step);
        // Few models have all the activations that the recommended set looks for.
        let Watchpoint { skips_expected, patterns, .. } = self.watchpoint();
        let may_match_nothing = step.has_nothing_to_see || *skips_expected && !patterns.is_empty();
        if !self.has_matched && !may_match_nothing {
            let patterns: Vec<_> =
                self.watchpoint().patterns.iter().map(|it| it.as_str()).collect();
            self.warn(match &patterns[..] {
                [] => "no tensor of its kind was seen in a step".to_owned(),
                _ => format!(
                    "{patterns:?} matched nothing in a step; `dyn-prof inspect` lists the names"
                ),
            });
        }
    }

    pub fn warn(&mut self, text: String) {
        let warnings = &mut self.status.warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// The warnings since the last call.
    pub fn fresh_warnings(&mut self) -> impl Iterator<Item = String> {
        let WatchpointStatus { id, watchpoint, warnings, .. } = &self.status;
        let fresh = &warnings[std::mem::replace(&mut self.logged_warnings, warnings.len())..];
        fresh
            .iter()
            .map(move |text| format!("watchpoint {id} ({}): {text}", watchpoint.condition.name()))
    }

    fn blame(&mut self, blame: Option<Blame>) -> Vec<NewHit> {
        let Some(blame) = &blame else { return Vec::new() };
        let tensors = blame.observation.tensors.iter();
        tensors.filter_map(|tensor| self.judge(&blame.observation, tensor, Some(blame))).collect()
    }

    fn judge(
        &mut self,
        observation: &Observation,
        tensor: &ObservedTensor,
        blame: Option<&Blame>,
    ) -> Option<NewHit> {
        let &Watchpoint { ref condition, skips_expected, .. } = self.watchpoint();
        let (name, threshold, is_overflow) =
            (condition.name(), condition.threshold(), condition.is_overflow());
        let scale = observation.scaling.map_or(1.0, |it| it.scale).max(f64::MIN_POSITIVE);
        let (actual, detail) = match condition.judge(tensor, scale) {
            Evaluation::Clear => return None,
            Evaluation::Hit { .. }
                if skips_expected && condition.is_expected(observation, tensor) =>
            {
                return None;
            }
            Evaluation::Hit { actual, detail } => (actual, detail),
            Evaluation::Unjudged(why) => {
                if !self.status.warnings.iter().any(|it| it.ends_with(why)) {
                    self.warn(format!("{} was the first not to be judged, as {why}", tensor.name));
                }
                return None;
            }
        };
        let has_received = is_overflow && self.step.origin.has_received();
        let received = blame.map_or(has_received, |it| it.is_received);
        let inherited = received || blame.is_some_and(|it| it.has_broken_weights);
        if is_overflow && observation.moment != Moment::Buffer && !self.is_first_overflow(inherited)
        {
            return None;
        }
        let (times, action) = self.count(&tensor.name)?;
        let hit = Hit {
            format: FORMAT,
            step: self.step.number,
            name: tensor.name.clone(),
            condition: name.to_owned(),
            threshold,
            actual,
            detail: explained(detail, observation, blame, received),
            module: observation.module.clone(),
            entry: observation.entry.clone(),
            watchpoint: self.status.id.clone(),
            action,
            times,
            inherited: inherited || is_overflow && observation.moment == Moment::Weight,
            received,
            operator: blame.and_then(|it| Some(it.operator.as_ref()?.name.clone())),
            every: self.watchpoint().every.get(),
            stack: observation.stack.to_vec(),
            line: observation.stack.iter().find(|frame| is_jobs_own(frame)).cloned(),
            ..Hit::default()
        };
        Some(NewHit { hit, is_logged: self.status.hits <= MAX_LOGGED || action != Action::Log })
    }

    /// Whether an overflow is neither the second of its step, nor the last step's in the weights.
    fn is_first_overflow(&mut self, inherited: bool) -> bool {
        let now = self.status.steps;
        let last = self.overflowed.replace(now);
        last != Some(now) && !(inherited && last.is_some_and(|last| last + 1 == now))
    }

    /// Counts a hit on the tensor `name`. If it is to be recorded, says how many there were and what to do.
    fn count(&mut self, name: &str) -> Option<(u64, Action)> {
        if self.streaks.len() >= MAX_STREAKS {
            self.streaks.clear();
        }
        let (now, streak) = (self.status.steps, self.streaks.entry(name.to_owned()).or_default());
        let last = streak.latest.replace(now);
        if last == Some(now) {
            return None;
        }
        let is_onset = last.is_none_or(|last| last + 1 < now);
        streak.times += 1;
        streak.onsets += u64::from(is_onset);
        let times = streak.times;
        let is_recorded =
            is_onset && streak.onsets <= MAX_RETURNS || times == 10u64.pow(times.ilog10());
        let has_room = self.step.hits < MAX_HITS_A_STEP && self.status.hits < MAX_HITS;

        let action = match self.watchpoint().on_hit {
            _ if !is_onset || self.step.has_acted => Action::Log,
            Action::Dump if self.actions >= MAX_DUMPS => Action::Log,
            action => action,
        };
        if action != Action::Log {
            (self.step.has_acted, self.actions) = (true, self.actions + 1);
        } else if !is_recorded || !has_room {
            self.leave_out(name);
            return None;
        }
        self.step.hits += 1;
        self.status.hits += 1;
        Some((times, action))
    }

    fn leave_out(&mut self, name: &str) {
        let left_out = &mut self.status.left_out;
        (left_out.count, left_out.last_step) = (left_out.count + 1, self.step.number);
        name.clone_into(&mut left_out.last_name);
    }
}

/// `detail`, with what is known of how the values came to be so.
fn explained(
    detail: String,
    observation: &Observation,
    blame: Option<&Blame>,
    received: bool,
) -> String {
    let why = if received {
        Some("this rank had received NaN or Inf from an exchange with others, and had sent none")
    } else {
        blame.map(|it| it.why)
    };
    let operator = blame.and_then(|it| it.operator.as_ref()).map(|it| {
        format!("the {}operator is {}", if it.is_certain { "" } else { "likely " }, it.name)
    });
    let scale = observation.scaling.map(|it| match blame {
        None if !observation.tensors.iter().any(ObservedTensor::is_non_finite) => {
            format!("without the loss scale of {}", it.scale)
        }
        _ => format!("the loss scale of {} does not explain it", it.scale),
    });
    let parts = [Some(detail), why.map(str::to_owned), operator, scale];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
