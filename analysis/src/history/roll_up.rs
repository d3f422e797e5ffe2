//! How a history is kept within a size: neighbouring spans become one, and detail goes.

use std::cmp::Reverse;

use super::{Process, Span, StackId, Symbols, Times};

/// What a process may keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// How many of its latest steps keep their own times.
    pub timed_steps: u64,
    /// How many unusual steps, the longest, keep a span to themselves.
    pub unusual_steps: usize,
    /// Into up to how many equal windows of time the timed steps are cut, and the others too.
    pub windows: u64,
    /// For each span.
    pub samples: usize,
}

const MAX_EVENTS: usize = 32;

impl Limits {
    /// For what is older than the recent steps.
    pub const STORED: Self = Self { timed_steps: 0, unusual_steps: 400, windows: 200, samples: 32 };

    /// About an `n`th of the size.
    pub fn divided_by(self, n: usize) -> Self {
        Self {
            timed_steps: self.timed_steps / n as u64,
            unusual_steps: self.unusual_steps / n,
            windows: (self.windows / n as u64).max(1),
            samples: self.samples,
        }
    }

    /// Spans on either side of a change of the counter stay apart, so beyond this the oldest go.
    fn max_spans(self) -> usize {
        2 * self.unusual_steps + 3 * self.windows as usize + 64
    }
}

impl Process {
    pub fn roll_up(&mut self, limits: Limits, symbols: &Symbols) {
        self.merge_spans(limits);
        self.spans.shrink_to_fit();
        self.spans.iter_mut().for_each(|span| span.pool(limits.samples, symbols));
    }

    /// The part of that which leaves each sample and number as it is.
    pub fn merge_spans(&mut self, limits: Limits) {
        let mut unusual = Vec::from_iter(self.spans.iter_mut().filter(|it| it.is_unusual));
        unusual.sort_by_key(|it| Reverse(it.wall_us));
        unusual.into_iter().skip(limits.unusual_steps).for_each(|it| it.is_unusual = false);

        let mut later_steps = 0u64;
        for span in self.spans.iter_mut().rev() {
            let is_old = later_steps >= limits.timed_steps || span.steps / 2 > limits.timed_steps;
            if is_old && !span.is_unusual {
                span.forget_times();
            }
            later_steps = later_steps.saturating_add(span.steps);
        }

        // Widths that double keep the windows even, however often this is repeated.
        let is_timed = |it: &Span| matches!(it.times, Times::Each(_));
        let widths_us = [false, true].map(|timed| {
            let ordinary = self.spans.iter().filter(|it| !it.is_unusual && is_timed(it) == timed);
            let total_us = ordinary.fold(0u64, |sum, it| sum.saturating_add(it.wall_us));
            (total_us / limits.windows).checked_next_power_of_two().unwrap_or(u64::MAX)
        });
        self.spans.dedup_by(|next, kept| {
            let is_plain = |it: &Span| !it.is_unusual && it.steps > 0;
            let width_us = widths_us[usize::from(is_timed(kept))];
            let is_merged = is_plain(kept)
                && is_plain(next)
                && is_timed(kept) == is_timed(next)
                && !(is_timed(kept) && kept.steps > limits.timed_steps / 4)
                && kept.adjoins(next)
                && kept.start_us / width_us == next.start_us / width_us;
            if is_merged {
                kept.append(std::mem::take(next));
            }
            is_merged
        });
        self.spans.drain(..self.spans.len().saturating_sub(limits.max_spans()));
    }
}

impl Span {
    fn forget_times(&mut self) {
        if let Some([min_us, typical_us, max_us]) = self.times.spread() {
            self.times = Times::RolledUp { min_us, typical_us, max_us };
        }
    }

    /// Forgets which of its steps each sample and number belongs to.
    fn pool(&mut self, max_samples: usize, symbols: &Symbols) {
        if self.steps > 1 {
            self.samples.iter_mut().for_each(|it| it.offset = None);
        }
        self.merge_samples();
        // The lightest lose their innermost calls until they meet, so no time is lost.
        while self.samples.len() > max_samples {
            let excess = self.samples.len() - max_samples;
            self.samples.sort_by_key(|it| (it.stack == StackId::EMPTY, it.us));
            if self.samples[0].stack == StackId::EMPTY {
                break;
            }
            let lightest = self.samples.iter_mut().take(excess + 1);
            lightest.for_each(|it| it.stack = symbols.caller(it.stack));
            self.merge_samples();
        }
        self.samples.shrink_to_fit();

        self.numbers.retain(|it| it.value.is_finite() && it.count > 0);
        self.numbers.sort_by_key(|it| it.name);
        self.numbers.dedup_by(|next, kept| {
            if next.name == kept.name {
                kept.count = kept.count.saturating_add(next.count);
                let share = f64::from(next.count) / f64::from(kept.count);
                kept.value = kept.value * (1.0 - share) + next.value * share;
            }
            next.name == kept.name
        });
        self.numbers.shrink_to_fit();
        self.events.truncate(MAX_EVENTS);
    }
}
