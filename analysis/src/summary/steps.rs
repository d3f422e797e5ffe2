//! When each step ran, and sums that are kept apart for each.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::statistics::median;

#[derive(Debug, Default)]
pub struct Steps {
    /// Each one's number and time, in order of time.
    windows: Vec<(u64, Range<i64>)>,
}

impl Steps {
    /// A step that is marked twice lasts over both marks.
    pub fn new(marks: impl Iterator<Item = (u64, Range<i64>)>) -> Self {
        let mut windows = BTreeMap::<u64, Range<i64>>::new();
        for (step, mark) in marks {
            let window = windows.entry(step).or_insert(mark.clone());
            *window = window.start.min(mark.start)..window.end.max(mark.end);
        }
        let mut windows = Vec::from_iter(windows);
        windows.sort_by_key(|(_, window)| window.start);
        Self { windows }
    }

    pub fn all(&self) -> &[(u64, Range<i64>)] {
        &self.windows
    }

    pub fn ends(&self) -> impl Iterator<Item = i64> {
        self.windows.iter().flat_map(|(_, window)| [window.start, window.end])
    }

    /// The index of the step at `moment`. A trace without steps is all one.
    pub fn at(&self, moment: i64) -> Option<usize> {
        self.split(moment..moment + 1).next().map(|(index, _)| index)
    }

    /// The parts of `range` that lie in steps, each with its step's index.
    pub fn split(&self, range: Range<i64>) -> impl Iterator<Item = (usize, Range<i64>)> {
        let Range { start, end } = range;
        let first = self.windows.partition_point(|(_, it)| it.start <= start).saturating_sub(1);
        let near = (first..).zip(&self.windows[first..]).take_while(move |it| it.1.1.start < end);
        let parts = near.map(move |(index, (_, it))| (index, it.start.max(start)..it.end.min(end)));
        let whole = self.windows.is_empty().then_some((0, range));
        parts.filter(|(_, part)| !part.is_empty()).chain(whole)
    }
}

/// A sum for each step, by its index.
#[derive(Clone, Debug, Default)]
pub struct PerStep(BTreeMap<usize, f64>);

impl PerStep {
    pub fn add(&mut self, step: usize, amount: i64) {
        *self.0.entry(step).or_default() += amount as f64;
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        self.0.iter().map(|(&step, &sum)| (step, sum))
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |total, sum| total + sum)
    }

    /// That of the median step, which no single bad one moves.
    pub fn typical(&self, steps: &Steps) -> f64 {
        let absent = steps.all().len().saturating_sub(self.0.len());
        if absent > self.0.len() {
            return 0.0;
        }
        median(self.0.values().copied().chain(std::iter::repeat_n(0.0, absent))).unwrap_or(0.0)
    }
}
