//! A rank's recorder, without its clock and its I/O: boundaries and readings in, spans out.

use std::collections::{BTreeMap, VecDeque};

use super::symbols::Renaming;
use super::{
    Event, EventKind, History, Identity, Limits, Measure, Number, Process, RECENT_STEPS, Sample,
    Snapshot, Span, State, Symbols, Times, Usage,
};
use crate::finding::Frame;

/// How many steps say what is usual.
const USUAL_STEPS: usize = 64;
/// A scheduler alone can add less than this to a step.
const JITTER_US: u64 = 30_000;
/// A young job has spans as short as this, so that its few seconds can be told apart.
const MIN_SPAN_US: u64 = 500_000;
/// A step that has run for less than this is left for the next batch.
const MIN_PART_US: u64 = 1_000_000;
/// Beyond this many times, samples and numbers, a batch is worth handing over.
const FULL_BATCH: usize = 4_000;
const WHEN_BACKED_UP: Limits =
    Limits { timed_steps: RECENT_STEPS, unusual_steps: 32, windows: 16, samples: 32 };

/// A change of the step counter. Times count from the start of the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Boundary {
    /// The step that begins.
    pub step: u64,
    pub at_us: u64,
    pub kind: BoundaryKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BoundaryKind {
    /// A step has ended.
    Step,
    /// The counter was set.
    Renumbered,
    /// Steps came too fast, and the boundaries before this one were overwritten.
    AfterLoss,
}

/// One look at the stepping thread.
#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    pub at_us: u64,
    pub state: State,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Since the last reading.
    pub usage: Usage,
}

/// What the job has told the recorder since the last reading.
#[derive(Debug, Default)]
pub struct Notes {
    /// Each with its step.
    pub numbers: Vec<(u64, String, f64)>,
    pub events: Vec<Event>,
}

pub struct Recording {
    symbols: Symbols,
    /// What has not been handed over.
    ended: Process,
    /// The step under way, or the part of it that has not been handed over.
    open: Span,
    joined_us: u64,
    step_began_us: u64,
    read_at_us: u64,
    recent_us: VecDeque<u64>,
    usual_us: u64,
    /// A step that is longer is unusual. It is 0 at first, so the first step has its own span.
    threshold_us: u64,
    /// The step from which each number has been NaN.
    nan_since: BTreeMap<String, u64>,
}

impl Recording {
    pub fn new(step: u64, at_us: u64) -> Self {
        Self {
            symbols: Symbols::default(),
            ended: Process::default(),
            open: Span { first_step: step, start_us: at_us, ..Span::default() },
            joined_us: at_us,
            step_began_us: at_us,
            read_at_us: at_us,
            recent_us: VecDeque::new(),
            usual_us: 0,
            threshold_us: 0,
            nan_since: BTreeMap::new(),
        }
    }

    /// The step under way.
    pub fn step(&self) -> u64 {
        self.open.first_step
    }

    pub fn usual_step_us(&self) -> u64 {
        self.usual_us
    }

    pub fn in_step_us(&self) -> u64 {
        self.open.end_us() - self.step_began_us
    }

    /// Of the step under way.
    pub fn add_snapshot(&mut self, snapshot: Snapshot) {
        self.open.snapshots = vec![snapshot];
    }

    /// How long the step under way has lasted, if that is unusual.
    pub fn overdue_us(&self) -> Option<u64> {
        let length = self.in_step_us();
        (length > self.threshold_us && !self.recent_us.is_empty()).then_some(length)
    }

    /// Takes the boundaries that came before `reading`, and then that.
    pub fn advance(&mut self, boundaries: impl IntoIterator<Item = Boundary>, reading: &Reading) {
        let (mut has_stepped, was_unusual) = (false, self.open.is_unusual);
        for boundary in boundaries {
            self.pass(boundary);
            has_stepped = true;
        }
        self.open.wall_us = reading.at_us.saturating_sub(self.open.start_us).max(self.open.wall_us);
        self.open.is_unusual = self.overdue_us().is_some();
        self.share_usage(&reading.usage);
        self.add_sample(reading, was_unusual);
        self.read_at_us = self.open.end_us();
        if has_stepped {
            self.learn();
        }
    }

    pub fn note(&mut self, notes: Notes) {
        notes.events.into_iter().for_each(|event| event.add_to(&mut self.open.events));
        for (step, name, value) in notes.numbers {
            self.open.numbers.push(Number {
                step,
                name: self.symbols.add_text(&name),
                value,
                count: 1,
            });
            if value.is_nan() {
                let first_step = *self.nan_since.entry(name.clone()).or_insert(step);
                let kind = EventKind::Nan { name };
                Event { first_step, last_step: step, kind }.add_to(&mut self.open.events);
            } else {
                self.nan_since.remove(&name);
            }
        }
    }

    fn pass(&mut self, Boundary { step, at_us, kind }: Boundary) {
        // A step that was seen to be long keeps its span, though its exact end is lost.
        if kind == BoundaryKind::AfterLoss && self.open.is_unusual {
            self.end_step(self.open.next_step().saturating_add(1), self.open.end_us());
        }
        let at_us = at_us.max(self.open.end_us());
        let length_us = at_us - self.step_began_us;
        match kind {
            BoundaryKind::Step => self.end_step(step, at_us),
            BoundaryKind::Renumbered if length_us <= self.threshold_us.min(MIN_PART_US / 2) => {
                self.open.first_step = step;
            }
            BoundaryKind::Renumbered => {
                let span = self.begin(step, at_us);
                self.ended.spans.push(span);
            }
            BoundaryKind::AfterLoss => {
                let mut span = self.begin(step, at_us);
                span.steps = step.saturating_sub(span.first_step);
                let us = (length_us / span.steps.max(1)).max(1);
                span.times = Times::RolledUp { min_us: us, typical_us: us, max_us: us };
                self.ended.spans.push(span);
            }
        }
    }

    fn end_step(&mut self, next: u64, at_us: u64) {
        let time_us = (at_us - self.step_began_us).max(1);
        let is_unusual = time_us > self.threshold_us;
        // The end of a step whose start was handed over must stay apart, to be joined to that.
        let is_whole = |span: &Span| span.step_times().all(|it| it.1 <= span.wall_us.max(1));
        let max_us = ((at_us - self.joined_us) / 16).max(MIN_SPAN_US);
        let span = self.begin(next, at_us);
        let span = Span {
            steps: 1,
            is_unusual,
            times: Times::Each(vec![time_us]),
            snapshots: Vec::new(),
            ..span
        };
        match self.ended.spans.last_mut() {
            Some(last)
                if !(is_unusual || last.is_unusual)
                    && matches!(last.times, Times::Each(_))
                    && (last.steps > 1 || last.steps == 1 && is_whole(last))
                    && last.wall_us < max_us
                    && last.adjoins(&span) =>
            {
                last.append(span);
            }
            _ => self.ended.push(span),
        }
        if self.recent_us.len() == USUAL_STEPS {
            self.recent_us.pop_front();
        }
        self.recent_us.push_back(time_us);
        if self.recent_us.len() < USUAL_STEPS {
            self.learn();
        }
    }

    /// Begins `step`, and returns the span that was open.
    fn begin(&mut self, step: u64, at_us: u64) -> Span {
        self.step_began_us = at_us;
        self.open.wall_us = at_us - self.open.start_us;
        std::mem::replace(
            &mut self.open,
            Span { first_step: step, start_us: at_us, ..Span::default() },
        )
    }

    fn learn(&mut self) {
        let mut times = Vec::from(self.recent_us.clone());
        times.sort_unstable();
        let percentile = |it: usize| times.get(times.len().saturating_sub(1) * it / 100);
        // Stalls may be half of the steps, and must not pass for their spread.
        if let (Some(&usual), Some(&upper)) = (percentile(40), percentile(75)) {
            let spread = (3 * (upper - usual)).min((2 * usual).max(3 * JITTER_US));
            self.usual_us = usual;
            self.threshold_us = usual + spread.max(usual / 2).max(JITTER_US);
        }
    }

    /// The spans since the last reading, the open one first, each with its time since then.
    fn unread(&mut self) -> Vec<(&mut Span, u64)> {
        let from_us = self.read_at_us;
        let ended = self.ended.spans.iter_mut().rev().take_while(|it| it.end_us() > from_us);
        let overlap = |span: &Span| span.end_us() - span.start_us.max(from_us);
        let spans = std::iter::once(&mut self.open).chain(ended);
        spans.map(|span| (overlap(span), span)).map(|(us, span)| (span, us)).collect()
    }

    fn share_usage(&mut self, usage: &Usage) {
        let elapsed_us = self.open.end_us() - self.read_at_us;
        let mut spans = self.unread();
        let unusual_us: u64 = spans.iter().filter(|it| it.0.is_unusual).map(|it| it.1).sum();
        for (measure, value) in usage.iter() {
            // What rounding has left over, without which a count of 1 would go to no span.
            let mut rest = 0;
            for &mut (ref mut span, own_us) in &mut spans {
                // What holds a step up belongs to the step that was held up.
                let (part, whole) = match measure {
                    _ if !measure.is_counter() => (1, 1),
                    Measure::CpuUs | Measure::SystemUs => (own_us, elapsed_us),
                    _ if unusual_us == 0 => (own_us, elapsed_us),
                    _ => (if span.is_unusual { own_us } else { 0 }, unusual_us),
                };
                let due = u128::from(value) * u128::from(part) + rest;
                rest = due % u128::from(whole.max(1));
                span.usage.add(measure, (due / u128::from(whole.max(1))) as u64);
            }
        }
    }

    /// A sample stands for the time since the last. But one of an ordinary moment must not stand
    /// for an unusual step's time, nor the other way round.
    fn add_sample(&mut self, reading: &Reading, was_unusual: bool) {
        let (is_unusual, mut us) = (self.open.is_unusual, 0);
        for (index, (span, own_us)) in self.unread().into_iter().enumerate() {
            if span.is_unusual {
                let sampled_us: u64 = span.samples.iter().map(|it| it.us).sum();
                let of_earlier_steps = sampled_us.saturating_sub(span.wall_us - own_us);
                span.samples
                    .iter_mut()
                    .take(1)
                    .for_each(|it| it.us = it.us.saturating_sub(of_earlier_steps));
            }
            match span.samples.last_mut() {
                _ if index == 0 || !(is_unusual || span.is_unusual) => us += own_us,
                Some(last) if was_unusual && span.is_unusual => last.us += own_us,
                _ => {}
            }
        }
        let stack = self.symbols.add_stack(&reading.frames);
        let seen = Sample { offset: Some(0), stack, state: reading.state, us };
        match self.open.samples.last_mut() {
            Some(last) if Sample { us, ..*last } == seen => last.us += us,
            _ => self.open.samples.push(seen),
        }
    }

    /// Whether there is enough to hand over before it is due.
    pub fn is_full(&self) -> bool {
        let timed = |it: &Span| if let Times::Each(times) = &it.times { times.len() } else { 0 };
        let size = |it: &Span| timed(it) + 3 * it.samples.len() + 6 * it.numbers.len() + 16;
        self.ended.spans.iter().chain([&self.open]).map(size).sum::<usize>() > FULL_BATCH
    }

    /// Offers what is new to `post`, in at most `max_bytes`. If that has no room for it, it is kept.
    /// With `is_urgent` it takes in the step under way, however short.
    pub fn hand_over(
        &mut self,
        identity: Identity,
        is_urgent: bool,
        max_bytes: usize,
        post: impl FnOnce(&[u8]) -> bool,
    ) {
        if is_urgent || self.open.wall_us >= MIN_PART_US {
            let (first_step, start_us) = (self.open.first_step, self.open.end_us());
            let rest =
                Span { first_step, start_us, is_unusual: self.open.is_unusual, ..Span::default() };
            self.ended.push(std::mem::replace(&mut self.open, rest));
        }
        if self.ended.spans.is_empty() {
            return;
        }
        self.ended.identity = identity;
        let mut bytes = self.pack();
        for divisor in [1, 2, 4, 16, 64] {
            if bytes.len() > max_bytes {
                let with_two = self.ended.spans.iter_mut().filter(|it| it.snapshots.len() > 1);
                with_two.for_each(|it| drop(it.snapshots.remove(0)));
                let samples = WHEN_BACKED_UP.samples / divisor;
                let limits = Limits { samples, ..WHEN_BACKED_UP.divided_by(divisor) };
                self.ended.roll_up(limits, &self.symbols);
                bytes = self.pack();
            }
        }
        if post(&bytes) {
            self.ended.spans = Vec::new();
        }
    }

    /// The ended spans, as bytes. Symbols that are no longer used are forgotten.
    fn pack(&mut self) -> Vec<u8> {
        let symbols = std::mem::take(&mut self.symbols);
        let mut renaming = Renaming::default();
        let mut batch = History::default();
        batch.add(vec![std::mem::take(&mut self.ended)], &symbols, &mut renaming);
        let bytes = batch.to_bytes();
        (self.symbols, self.ended) = (batch.symbols, batch.processes.pop().unwrap_or_default());
        self.open.rename(&mut renaming, &symbols, &mut self.symbols);
        bytes
    }
}
