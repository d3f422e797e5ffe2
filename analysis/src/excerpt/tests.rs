use std::time::Duration;

use super::*;
use crate::history::{History, Identity, Process, Span, Times};

const SECOND: u64 = 1_000_000;

fn each(first_step: u64, times: &[u64]) -> Span {
    let (steps, wall_us) = (times.len() as u64, times.iter().sum());
    Span { first_step, steps, wall_us, times: Times::Each(times.to_vec()), ..Span::default() }
}

fn rolled_up(first_step: u64, steps: u64) -> Span {
    let times = Times::RolledUp { min_us: SECOND / 2, typical_us: SECOND, max_us: 2 * SECOND };
    Span { first_step, steps, wall_us: steps * SECOND, times, ..Span::default() }
}

fn process(rank: u32, started_s: u64, spans: impl IntoIterator<Item = Span>) -> Process {
    let identity = Identity { rank, started_unix_us: started_s * SECOND, ..Identity::default() };
    let mut process = Process { identity, spans: Vec::new() };
    for span in spans {
        process.spans.push(Span { start_us: process.end_us(), ..span });
    }
    process
}

fn excerpt(processes: Vec<Process>, selection: Selection) -> Excerpt {
    Excerpt::new(Track::all_in(History { processes, ..History::default() }, |_| true), &selection)
}

#[test]
fn restarts_and_a_counter_that_is_set_back_are_attempts() {
    let first = process(0, 0, [each(0, &[SECOND; 5])]);
    let second = process(0, 10, [each(3, &[SECOND; 4]), each(0, &[SECOND; 2])]);
    let tracks = excerpt(vec![second, first], Selection::default()).tracks;
    let seen = Vec::from_iter(tracks.iter().map(|it| (it.attempt, it.ended_steps())));
    assert_eq!(seen, [(1, 0..5), (2, 3..7), (3, 0..2)]);
}

#[test]
fn since_needs_no_clocks_that_agree() {
    let run = |rank, started_s| process(rank, started_s, [each(0, &[SECOND; 100])]);
    let selection = Selection { since: Some(Duration::from_millis(2500)), steps: None };
    let tracks = excerpt(vec![run(0, 0), run(0, 200), run(1, 900), run(1, 1100)], selection).tracks;
    let seen = Vec::from_iter(tracks.iter().map(|it| (it.attempt, it.rank(), it.ended_steps())));
    assert_eq!(seen, [(2, 0, 97..100), (2, 1, 97..100)]);
}

#[test]
fn what_is_rolled_up_is_never_a_step() {
    let processes = vec![process(0, 0, [rolled_up(0, 100), each(100, &[SECOND; 5])])];
    let excerpt = excerpt(processes, Selection { steps: Some(98..=101), since: None });
    let tables = excerpt.tracks[0].tables();
    assert_eq!(Vec::from_iter(tables.steps.iter().map(|it| it.step)), [100, 101]);
    assert_eq!((tables.rolled_up[0].first_step, tables.rolled_up[0].last_step), (0, 99));
    let columns = Chart::new(&excerpt.tracks, 80).unwrap().columns;
    assert_eq!(
        Vec::from_iter(columns.iter().map(|it| it.is_rolled_up)),
        [true, true, false, false]
    );
    assert!(columns.iter().all(|it| it.longest_ms <= 1e3), "{columns:?}");
}

#[test]
fn one_slow_step_of_one_rank_shows_among_a_million() {
    let slow = [rolled_up(0, 4310), each(4310, &[9 * SECOND]), rolled_up(4311, 995_689)];
    let processes = vec![process(0, 0, [rolled_up(0, 1_000_000)]), process(1, 0, slow)];
    let chart = Chart::new(&excerpt(processes, Selection::default()).tracks, 80).unwrap();
    let Column { typical_ms, longest_ms, longest_step, .. } = chart.columns[0];
    assert_eq!((typical_ms, longest_ms, longest_step), (1e3, 9e3, Some(4310)));
}
