//! A stretch of one process's time, with the steps that ended in it and what explains them.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::shortage::Shortage;
use super::snapshot::Snapshot;
use super::state::State;
use super::symbols::{Renaming, StackId, Symbols, TextId};
use super::usage::Usage;

/// A counter may pass over this many numbers within a span, as when a step makes several updates.
const MAX_SKIPPED: u64 = 64;

/// Consecutive steps. An unusual step has a span to itself, and ordinary ones share one.
///
/// A span in which no step ended is the time before the counter was set, or the last step so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The step that was under way as it began.
    pub first_step: u64,
    /// How many steps ended in it, with the numbers that the job's counter passed over.
    pub steps: u64,
    /// From the start of the process, on its monotonic clock.
    pub start_us: u64,
    pub wall_us: u64,
    /// Whether its one step was far longer than those before it.
    pub is_unusual: bool,
    pub times: Times,
    pub usage: Usage,
    pub samples: Vec<Sample>,
    pub numbers: Vec<Number>,
    pub events: Vec<Event>,
    /// The latest two, for as long as its step has not ended.
    pub snapshots: Vec<Snapshot>,
}

/// How long a span's steps took.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Times {
    /// One for each step, in microseconds. A number that was passed over has 0.
    Each(Vec<u64>),
    /// `typical_us` is the median, or the weighted mean of the medians of what was rolled together.
    RolledUp { min_us: u64, typical_us: u64, max_us: u64 },
}

impl Default for Times {
    fn default() -> Self {
        Self::Each(Vec::new())
    }
}

/// Where the stepping thread was seen.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Its step, counted from the span's first, unless it stands for several.
    pub offset: Option<u32>,
    /// [`StackId::EMPTY`] in a job that runs no Python.
    pub stack: StackId,
    pub state: State,
    /// The time that it stands for. A span's samples add up to about its wall time.
    pub us: u64,
}

/// A number that the job logged. Its step may be earlier than those of its span.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Number {
    /// Once it is rolled up, the first of the steps that it stands for.
    pub step: u64,
    pub name: TextId,
    /// Once it is rolled up, the mean of the finite values.
    pub value: f64,
    /// How many values it stands for.
    pub count: u32,
}

/// Something that held over a run of steps. They may be earlier than those of its span.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub first_step: u64,
    pub last_step: u64,
    pub kind: EventKind,
}

/// Stored files have these by position, so add only at the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    /// A capture of ours was recording, or its results were being written.
    Capture {
        id: String,
    },
    Pause,
    /// Watchpoints were set.
    Watchpoints,
    /// A function was compiled. A first compilation has no reason.
    Compilation {
        function: String,
        reason: Option<String>,
        us: u64,
    },
    /// A number was NaN each time that it was logged.
    Nan {
        name: String,
    },
    OutOfMemory(Box<Shortage>),
}

impl Event {
    /// Adds it to `events`, or lengthens the one there that it continues.
    pub fn add_to(self, events: &mut Vec<Self>) {
        let is_continued = |it: &&mut Self| {
            it.kind == self.kind
                && (it.first_step..=it.last_step.saturating_add(1)).contains(&self.first_step)
        };
        match events.iter_mut().rev().take(16).find(is_continued) {
            Some(known) => known.last_step = known.last_step.max(self.last_step),
            None => events.push(self),
        }
    }
}

impl Span {
    pub fn end_us(&self) -> u64 {
        self.start_us.saturating_add(self.wall_us)
    }

    /// The step that was under way as it ended.
    pub fn next_step(&self) -> u64 {
        self.first_step.saturating_add(self.steps)
    }

    /// Whether a job could have recorded it. Sums of those that are cannot overflow.
    pub(super) fn is_plausible(&self) -> bool {
        const MAX: u64 = 1 << 50;
        let has_its_times = match &self.times {
            Times::Each(times) => {
                times.len() as u64 == self.steps && times.iter().all(|&us| us < MAX)
            }
            Times::RolledUp { .. } => true,
        };
        has_its_times && self.next_step() < MAX && self.end_us() < MAX
    }

    /// Each step with its time in microseconds, unless it is rolled up.
    pub fn step_times(&self) -> impl Iterator<Item = (u64, u64)> {
        let times = if let Times::Each(times) = &self.times { &times[..] } else { &[] };
        (self.first_step..u64::MAX).zip(times.iter().copied()).filter(|it| it.1 > 0)
    }

    /// Whether `next` has more of the step that this one left unfinished.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.steps == 0 && self.first_step == next.first_step && self.end_us() == next.start_us
    }

    /// Whether `next` follows it, in time and in steps.
    pub fn adjoins(&self, next: &Self) -> bool {
        let skipped = next.first_step.checked_sub(self.next_step());
        self.end_us() == next.start_us && skipped.is_some_and(|it| it <= MAX_SKIPPED)
    }

    /// Adds `next`, which [adjoins](Self::adjoins) it. If either is rolled up, so is the result.
    pub fn append(&mut self, mut next: Self) {
        let skipped = next.first_step.saturating_sub(self.next_step()).min(MAX_SKIPPED);
        let before = self.steps.saturating_add(skipped);
        for sample in &mut next.samples {
            sample.offset = sample.offset.and_then(|it| it.checked_add(before.try_into().ok()?));
        }
        match (&mut self.times, &mut next.times) {
            (Times::Each(times), Times::Each(more)) => {
                times.extend(std::iter::repeat_n(0, skipped as usize).chain(more.drain(..)));
            }
            (times, more) => *times = Times::of_both((times, before), (more, next.steps)),
        }
        self.is_unusual = self.steps == 0 && (self.is_unusual || next.is_unusual);
        self.steps = before.saturating_add(next.steps);
        self.wall_us = next.end_us().saturating_sub(self.start_us);
        self.usage.merge(&next.usage);
        self.samples.append(&mut next.samples);
        self.numbers.append(&mut next.numbers);
        next.events.into_iter().for_each(|event| event.add_to(&mut self.events));
        self.snapshots.append(&mut next.snapshots);
        self.snapshots
            .drain(..self.snapshots.len().saturating_sub(if self.steps == 0 { 2 } else { 0 }));
        // A step that lasts for days is seen in the same few places.
        if self.steps <= 1 {
            self.merge_samples();
        }
    }

    /// Makes one sample of those that differ only in the time that they stand for.
    pub fn merge_samples(&mut self) {
        let key = |it: &Sample| (it.offset, it.stack, it.state);
        self.samples.sort_unstable_by_key(key);
        self.samples.dedup_by(|next, kept| {
            if key(next) == key(kept) {
                kept.us = kept.us.saturating_add(next.us);
            }
            key(next) == key(kept)
        });
    }

    /// The samples of `steps`. One that stands for several counts by the share of those among them.
    pub fn samples_of(&self, steps: &RangeInclusive<u64>) -> impl Iterator<Item = Sample> {
        let (first, count) = (self.first_step, self.steps.max(1));
        let end = first.saturating_add(count).min(steps.end().saturating_add(1));
        let share = end.saturating_sub(first.max(*steps.start())) as f64 / count as f64;
        let weighed = self.samples.iter().map(move |it| match it.offset {
            Some(offset) if steps.contains(&first.saturating_add(offset.into())) => *it,
            Some(_) => Sample { us: 0, ..*it },
            None => Sample { us: (it.us as f64 * share) as u64, ..*it },
        });
        weighed.filter(|it| it.us > 0)
    }

    pub(super) fn rename(&mut self, renaming: &mut Renaming, from: &Symbols, to: &mut Symbols) {
        self.samples.iter_mut().for_each(|it| it.stack = renaming.stack(it.stack, from, to));
        self.numbers.iter_mut().for_each(|it| it.name = renaming.text(it.name, from, to));
    }
}

impl Times {
    /// The shortest, the typical and the longest, unless there are no steps.
    pub fn spread(&self) -> Option<[u64; 3]> {
        match self {
            Self::Each(times) => {
                let mut times = Vec::from_iter(times.iter().copied().filter(|&us| us > 0));
                let (min, max, middle) =
                    (*times.iter().min()?, *times.iter().max()?, times.len() / 2);
                Some([min, *times.select_nth_unstable(middle).1, max])
            }
            &Self::RolledUp { min_us, typical_us, max_us } => Some([min_us, typical_us, max_us]),
        }
    }

    /// Each comes with its count of steps.
    fn of_both((first, count): (&Self, u64), (second, more): (&Self, u64)) -> Self {
        let (Some(a), Some(b)) = (first.spread(), second.spread()) else {
            return if first.spread().is_some() { first } else { second }.clone();
        };
        let share = more as f64 / count.saturating_add(more).max(1) as f64;
        let typical_us = (a[1] as f64 * (1.0 - share) + b[1] as f64 * share).round() as u64;
        Self::RolledUp { min_us: a[0].min(b[0]), typical_us, max_us: a[2].max(b[2]) }
    }
}
