//! What the page's plots show.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use dyn_prof_analysis::explain::{Plot, Timeline, Timelines};
use dyn_prof_analysis::history::State;

use crate::simulation::{Job, Work, work};

const STEPS: u64 = 20_000;

fn timelines(extra: impl FnMut(u32, u64) -> Option<Work>) -> Timelines {
    let all = Timeline::all_in(Job::new(4, 0, 0).run(STEPS, extra).finish());
    Timelines::new(all, Vec::new())
}

fn plot(timelines: &Timelines, steps: RangeInclusive<u64>) -> Plot {
    timelines.plot(1, steps, 100).unwrap()
}

fn late(plot: &Plot) -> Vec<(usize, usize)> {
    plot.late.iter().map(|&(row, column, _)| (row, column)).collect()
}

#[test]
fn one_slow_step_of_one_rank_shows_at_any_zoom_and_those_that_wait_do_not() {
    let nap = |rank, step| (rank == 2 && step == 4310).then(|| work(2000, State::Sleep, "nap"));
    let timelines = timelines(nap);
    for (steps, column) in [(0..=u64::MAX, 21), (4300..=4319, 10)] {
        let plot = plot(&timelines, steps);
        assert_eq!(late(&plot), [(2, column)]);
        assert!(plot.longest_ms[column] > 2000.0 && plot.usual_ms[column - 1] < 30.0, "{plot:?}");
    }
    assert_eq!(late(&plot(&timelines, 4310..=4310)), [(2, 0)]);
    assert!(timelines.plot(1, STEPS..=u64::MAX, 100).is_none());
    assert!(timelines.plot(2, 0..=9, 100).is_none());
}

#[test]
fn a_straggler_shows_from_when_it_began() {
    let nap = |rank, step| (rank == 3 && step >= STEPS / 2).then(|| work(20, State::Sleep, "nap"));
    let cells = late(&plot(&timelines(nap), 0..=u64::MAX));
    assert_eq!(BTreeSet::from_iter(cells.iter().map(|it| it.0)), [3].into());
    assert!((45..=55).contains(&cells.len()) && cells[0].1 >= 45, "{cells:?}");
}

#[test]
fn ordinary_steps_are_those_before_or_else_those_after() {
    let timelines = timelines(|_, _| None);
    assert_eq!(timelines.beside(1, &(900..=910)), Some(400..=899));
    assert_eq!(timelines.beside(1, &(5..=5)), Some(6..=505));
    assert_eq!(timelines.beside(1, &(0..=u64::MAX)), None);
}
