//! An attempt in as many columns as a screen has, in which one slow step of one rank still shows.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::attempt::Attempt;
use super::columns::{Columns, Means, Values, raise};
use super::lateness::Lateness;
use super::logged::Logged;
use super::memory::Point;
use super::timeline::Timeline;
use crate::words;

/// More ranks share rows, and each row shows the latest of its ranks.
const MAX_ROWS: usize = 64;
const MAX_NUMBERS: usize = 12;

#[derive(Debug)]
pub struct Plot {
    /// The columns share them evenly.
    pub steps: Range<u64>,
    /// The mean on one rank, without its unusual steps.
    pub usual_ms: Values,
    /// These three are the highest of any rank.
    pub longest_ms: Values,
    pub host_bytes: Values,
    pub device_bytes: Values,
    /// The means of what the lowest rank to log each has logged.
    pub numbers: BTreeMap<String, Numbers>,
    /// The ranks of each row.
    pub rows: Vec<String>,
    /// A row, a column, and by what share of the usual step a rank was late, in that order.
    pub late: Vec<(usize, usize, f32)>,
}

#[derive(Debug)]
pub struct Numbers {
    pub values: Values,
    /// The columns in which one was NaN or infinite.
    pub not_finite: Vec<usize>,
}

impl Plot {
    /// In at most `width` columns, unless the attempt has ended none of `steps`.
    pub(super) fn new(
        attempt: &Attempt,
        logged: &[Logged],
        lateness: &Lateness,
        steps: RangeInclusive<u64>,
        width: usize,
    ) -> Option<Self> {
        let (lead, all) = (attempt.lead(), attempt.lead().steps());
        let steps = all.start.max(*steps.start())..all.end.min(steps.end().saturating_add(1));
        let count =
            steps.end.checked_sub(steps.start).filter(|&it| it > 0)?.min(width.max(1) as u64);
        let columns = Columns { steps, count: count as usize };

        let per_row = attempt.timelines.len().div_ceil(MAX_ROWS);
        let label =
            |row: &[&Timeline]| words::span(row[0].rank().into(), row[row.len() - 1].rank().into());
        Some(Self {
            longest_ms: longest(attempt, &columns),
            host_bytes: memory(attempt, &columns, Point::on_host),
            device_bytes: memory(attempt, &columns, |it| it.device),
            numbers: numbers(attempt, logged, &columns),
            rows: attempt.timelines.chunks(per_row).map(label).collect(),
            late: lateness.cells(&columns, per_row),
            usual_ms: usual(lead, &columns),
            steps: columns.steps,
        })
    }
}

fn usual(timeline: &Timeline, columns: &Columns) -> Values {
    let mut means = Means::new(columns);
    for (stretch, _) in timeline.stretches_of(&columns.steps).filter(|it| !it.0.is_unusual) {
        if stretch.times_ms.is_empty() {
            means.add(columns.of(stretch.first_step..stretch.next_step()), stretch.typical_ms, 1.0);
        }
        for (step, &ms) in (stretch.first_step..).zip(&stretch.times_ms).filter(|it| *it.1 > 0.0) {
            means.add(columns.of(step..step + 1), ms, 1.0);
        }
    }
    means.values()
}

fn longest(attempt: &Attempt, columns: &Columns) -> Values {
    let mut values = columns.unknown();
    let stretches = attempt.timelines.iter().flat_map(|it| it.stretches_of(&columns.steps));
    for (stretch, count) in stretches {
        let (first, own) =
            (stretch.first_step, columns.of(stretch.first_step..stretch.next_step()));
        if own.len() == 1 && count == stretch.steps {
            raise(&mut values[own], stretch.longest_ms);
        } else {
            for (step, &ms) in (first..).zip(&stretch.times_ms) {
                raise(&mut values[columns.of(step..step + 1)], ms);
            }
        }
    }
    values
}

fn memory(attempt: &Attempt, columns: &Columns, level: fn(&Point) -> u64) -> Values {
    let mut values = columns.unknown();
    for timeline in &attempt.timelines {
        let mut first = timeline.steps().start;
        for point in &timeline.memory {
            let next = point.step.saturating_add(1);
            raise(&mut values[columns.of(first.min(point.step)..next)], level(point) as f32);
            first = next;
        }
    }
    values
}

fn numbers(attempt: &Attempt, logged: &[Logged], columns: &Columns) -> BTreeMap<String, Numbers> {
    let mut numbers = BTreeMap::new();
    for timeline in &attempt.timelines {
        for series in logged.iter().filter(|it| it.token == timeline.identity.token) {
            if numbers.len() >= MAX_NUMBERS || numbers.contains_key(&series.name) {
                continue;
            }
            let mut means = Means::new(columns);
            for it in series.values.iter().filter(|it| timeline.wall_ms.contains(&it.at_ms)) {
                means.add(columns.of(it.step..it.step.saturating_add(1)), it.value, 1.0);
            }
            let not_finite = means.not_finite();
            numbers.insert(series.name.clone(), Numbers { values: means.values(), not_finite });
        }
    }
    numbers
}
