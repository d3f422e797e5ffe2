//! An attempt's step times in a few columns, in which one slow step of one rank still shows.

use crate::statistics::lower_median;
use std::ops::Range;

use super::track::Track;

#[derive(Debug)]
pub struct Chart {
    /// It is not empty.
    pub steps: Range<u64>,
    /// They share the steps evenly.
    pub columns: Vec<Column>,
}

/// Each figure is that of the rank on which it is highest.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Column {
    /// The median. It is 0 if none of the column's steps was recorded.
    pub typical_ms: f64,
    /// Whether that is of a stretch whose steps have no times of their own.
    pub is_rolled_up: bool,
    pub longest_ms: f64,
    /// Unless it is rolled up.
    pub longest_step: Option<u64>,
}

impl Chart {
    /// In at most `width` columns, unless no selected step has ended.
    pub fn new(tracks: &[Track], width: usize) -> Option<Self> {
        let steps = Track::steps_of_all(tracks)?;
        let width = (steps.end - steps.start).min(width.max(1) as u64);
        let mut chart = Self { steps, columns: vec![Column::default(); width as usize] };
        tracks.iter().for_each(|track| chart.add(track));
        Some(chart)
    }

    /// The median of the columns' medians.
    pub fn typical_ms(&self) -> f64 {
        let recorded = self.columns.iter().map(|it| it.typical_ms).filter(|&ms| ms > 0.0);
        lower_median(recorded).unwrap_or(0.0)
    }

    fn index_of(&self, step: u64) -> usize {
        let into = step.clamp(self.steps.start, self.steps.end - 1) - self.steps.start;
        let count = self.steps.end - self.steps.start;
        (u128::from(into) * self.columns.len() as u128 / u128::from(count)) as usize
    }

    fn add(&mut self, track: &Track) {
        let tables = track.tables();
        let mut times = vec![Vec::new(); self.columns.len()];
        for it in &tables.steps {
            let index = self.index_of(it.step);
            times[index].push(it.ms);
            self.columns[index].see_longest(it.ms, Some(it.step));
        }
        let mut stretches = vec![Vec::new(); self.columns.len()];
        for it in &tables.rolled_up {
            let indices = self.index_of(it.first_step)..=self.index_of(it.last_step);
            stretches[indices].iter_mut().for_each(|column| column.push(it.typical_ms));
            // Otherwise its longest step may not be among those shown.
            if self.steps.contains(&it.first_step) && self.steps.contains(&it.last_step) {
                let middle = self.index_of(it.first_step.midpoint(it.last_step));
                self.columns[middle].see_longest(it.max_ms, None);
            }
        }
        for ((column, times), stretches) in self.columns.iter_mut().zip(times).zip(stretches) {
            // Among rolled-up steps, those that have their own times are the unusual ones.
            let is_rolled_up = !stretches.is_empty();
            let typical_ms =
                lower_median(if is_rolled_up { stretches } else { times }).unwrap_or(0.0);
            if typical_ms > column.typical_ms {
                (column.typical_ms, column.is_rolled_up) = (typical_ms, is_rolled_up);
            }
        }
    }
}

impl Column {
    fn see_longest(&mut self, ms: f64, step: Option<u64>) {
        if ms > self.longest_ms {
            (self.longest_ms, self.longest_step) = (ms, step);
        }
    }
}
