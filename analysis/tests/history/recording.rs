use dyn_prof_analysis::history::{
    Boundary, BoundaryKind, History, Identity, Limits, Measure, Process, Reading, Recording, Span,
    State, Usage,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::simulation::{Job, frame, work};

fn reading(at_us: u64, function: &str, usage: &[(Measure, u64)]) -> Reading {
    let (frames, usage) =
        (vec![frame(function, "train.py")], Usage::from_iter(usage.iter().copied()));
    Reading { at_us, state: State::Running, frames, usage }
}

fn hand_over(recording: &mut Recording, history: &mut History, is_last: bool, has_room: bool) {
    recording.hand_over(Identity::default(), is_last, 64 << 10, |batch| {
        assert!(batch.len() <= 64 << 10);
        history.absorb(History::from_bytes(batch).filter(|_| has_room).unwrap_or_default());
        has_room
    });
}

fn times(process: &Process) -> Vec<(u64, u64)> {
    process.spans.iter().flat_map(Span::step_times).collect()
}

#[derive(Debug, Clone)]
enum Move {
    Step { us: u64, skipped: u64 },
    Sample { us: u64 },
    HandOver { has_room: bool },
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let us = || prop_oneof![8 => 1..20_000u64, 1 => 1..3_000_000u64];
    let skipped = prop_oneof![8 => Just(0), 1 => 0..100u64];
    let one = prop_oneof![
        6 => (us(), skipped).prop_map(|(us, skipped)| Move::Step { us, skipped }),
        3 => us().prop_map(|us| Move::Sample { us }),
        1 => any::<bool>().prop_map(|has_room| Move::HandOver { has_room }),
    ];
    prop::collection::vec(one, 1..300)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_step_has_its_exact_time_however_it_is_sampled_and_handed_over(moves in moves()) {
        let (mut recording, mut history) = (Recording::new(0, 0), History::default());
        let (mut now, mut began, mut step) = (0, 0, 0);
        let (mut passed, mut expected) = (Vec::new(), Vec::new());
        for it in moves {
            match it {
                Move::Step { us, skipped } => {
                    now += us;
                    expected.push((step, now - std::mem::replace(&mut began, now)));
                    step += 1 + skipped;
                    passed.push(Boundary { step, at_us: now, kind: BoundaryKind::Step });
                }
                Move::Sample { us } => {
                    now += us;
                    recording.advance(passed.drain(..), &reading(now, "f", &[]));
                }
                Move::HandOver { has_room } => hand_over(&mut recording, &mut history, false, has_room),
            }
        }
        recording.advance(passed, &reading(now, "f", &[]));
        hand_over(&mut recording, &mut history, true, true);

        let process = &history.processes[0];
        prop_assert_eq!(times(process), expected);
        prop_assert_eq!(process.spans.iter().map(|it| it.wall_us).sum::<u64>(), now);
        for span in process.spans.iter().filter(|it| it.steps > 0) {
            prop_assert_eq!(span.step_times().map(|it| it.1).sum::<u64>(), span.wall_us);
        }
    }
}

#[test]
fn a_long_step_gets_its_own_span_with_its_samples_and_all_of_the_delay() {
    let collecting = work(8000, State::Collecting, "forward").counted_as(Measure::GcUs);
    let history =
        Job::new(1, 0, 0).run(300, |_, step| (step == 200).then(|| collecting.clone())).finish();
    let spans = &history.processes[0].spans;
    let unusual = Vec::from_iter(spans.iter().filter(|it| it.is_unusual && it.first_step > 0));
    let [span] = unusual[..] else { panic!("{unusual:?}") };
    assert_eq!((span.first_step, span.steps, span.wall_us), (200, 1, 8_020_000));
    assert!(span.usage.get(Measure::GcUs).abs_diff(8_000_000) < 40_000);
    let seen = span.samples.iter().filter(|it| it.state == State::Collecting).map(|it| it.us);
    assert!(seen.sum::<u64>().abs_diff(8_000_000) < 150_000);
}

#[test]
fn steps_whose_boundaries_were_lost_are_counted_and_get_no_times() {
    let (mut recording, mut history) = (Recording::new(0, 0), History::default());
    let lost = Boundary { step: 1000, at_us: 2000, kind: BoundaryKind::AfterLoss };
    let next = Boundary { step: 1001, at_us: 2003, kind: BoundaryKind::Step };
    recording.advance([lost, next], &reading(2010, "f", &[]));
    hand_over(&mut recording, &mut history, true, true);
    assert_eq!((history.steps(), times(&history.processes[0])), (1001, vec![(1000, 3)]));
}

#[test]
fn what_cannot_be_handed_over_is_rolled_up_and_keeps_the_slow_step() {
    let (mut recording, mut history, mut now) = (Recording::new(0, 0), History::default(), 0);
    for step in 1..=60_000 {
        now += if step == 501 { 9_000_000 } else { 10_000 };
        let function = format!("generated_{step}");
        let boundary = Boundary { step, at_us: now, kind: BoundaryKind::Step };
        recording.advance([boundary], &reading(now, &function, &[(Measure::MajorFaults, 1)]));
        if step % 300 == 0 {
            hand_over(&mut recording, &mut history, false, false);
        }
    }
    hand_over(&mut recording, &mut history, true, true);
    let process = &history.processes[0];
    assert_eq!((process.steps(), process.end_us()), (60_000, now));
    assert!(times(process).contains(&(500, 9_000_000)));
}

#[test]
fn rolling_up_again_and_again_bounds_the_size_and_keeps_the_totals_and_the_worst() {
    let slow = |_, step| {
        (step % 20 == 7).then(|| work(100 + step / 10, State::Sleep, &format!("f{}", step % 97)))
    };
    let History { symbols, mut processes } = Job::new(1, 0, 0).run(20_000, slow).finish();
    let whole = processes.remove(0);
    let limits = Limits { timed_steps: 0, unusual_steps: 10, windows: 20, samples: 8 };
    let mut rolled = Process::default();
    for spans in whole.spans.chunks(50) {
        rolled.spans.extend_from_slice(spans);
        rolled.roll_up(limits, &symbols);
    }

    let totals = |it: &Process| {
        let sampled: u64 = it.spans.iter().flat_map(|it| &it.samples).map(|it| it.us).sum();
        let cpu: u64 = it.spans.iter().map(|it| it.usage.get(Measure::CpuUs)).sum();
        (it.steps(), it.end_us(), sampled, cpu)
    };
    assert_eq!(totals(&rolled), totals(&whole));
    assert!(rolled.spans.len() <= 45 && rolled.spans.iter().all(|it| it.samples.len() <= 8));
    let kept = Vec::from_iter(times(&rolled).into_iter().map(|it| it.0));
    assert_eq!(kept, Vec::from_iter((19_807..20_000).step_by(20)));
}
