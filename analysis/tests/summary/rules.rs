//! Stragglers, findings and changes.

use dyn_prof_analysis::finding::{Cause, Kind};
use dyn_prof_analysis::summary::{Rank, Summary};
use serde_json::json;

use crate::{LOADER, event, gloo, rank, sample, step, steps, trace};

/// Steps of 100 ms that end in these `waits`, on a host whose clock is hours from the others'.
fn waiting(number: u32, waits: &[u64]) -> Rank {
    let steps = (0..).zip(waits).flat_map(|(index, &wait)| {
        let start = u64::from(number) * 10_000_000 + index * 100;
        [step(index, start, 100), gloo(start + 100 - wait, wait)]
    });
    rank(number, steps)
}

fn judge(waits: &[&[u64]]) -> Summary {
    Summary::of((0..).zip(waits).map(|(number, waits)| waiting(number, waits)).collect())
}

#[test]
fn the_straggler_is_the_rank_that_does_not_wait() {
    let summary = judge(&[&[50; 4], &[52; 4], &[3; 4]]);
    assert_eq!(summary.straggler, Some(2));
    assert!(summary.findings[0].contains("rank 2 reaches the collectives 48 ms after the rest"));
}

#[test]
fn a_finding_is_whole_in_the_json_which_can_be_read_back() {
    let summary = judge(&[&[50; 4], &[52; 4], &[3; 4]]);
    let mut written = serde_json::to_value(&summary).unwrap();
    assert_eq!(serde_json::from_value::<Summary>(written.clone()).unwrap(), summary);

    let details = written.as_object_mut().unwrap().remove("finding_details");
    let finding = &summary.finding_details[0];
    let figures = json!({"lag_ms": 48.0, "step_ms": 100.0, "extra_data_ms": 0.0});
    let expected = json!([{
        "kind": "straggler", "ranks": [2], "first_step": 1, "last_step": 3, "cause": "unknown",
        "lost_ms": 144.0, "text": finding.text,
        "evidence": {"figures": figures, "frames": []}, "advice": finding.advice,
    }]);
    assert_eq!(details, Some(expected));
    assert_eq!(serde_json::from_value::<Summary>(written).unwrap().findings, summary.findings);
}

#[test]
fn a_profiler_that_was_slow_to_start_does_not_hide_it() {
    assert_eq!(judge(&[&[2, 50, 50], &[90, 2, 2]]).straggler, Some(1));
}

#[test]
fn lags_that_are_small_or_rare_name_nobody() {
    for waits in [
        [&[16; 5][..], &[2; 5]],
        [&[2, 2, 90, 2, 90], &[2; 5]],
        [&[25, 2, 25, 2, 25], &[2, 25, 2, 25, 2]],
    ] {
        let summary = judge(&waits);
        assert_eq!((summary.straggler, summary.findings, summary.warnings), (None, vec![], vec![]));
    }
}

#[test]
fn ranks_that_cannot_be_compared_are_not_called_healthy() {
    let silent = rank(1, (0..4).map(|index| step(index, index * 100, 100)));
    for (other, reason) in [
        (waiting(1, &[2; 2]), "3 steps"),
        (waiting(0, &[2; 4]), "a rank of their own"),
        (silent, "holds collectives"),
    ] {
        let summary = Summary::of(vec![waiting(0, &[50; 4]), other]);
        assert_eq!(summary.straggler, None);
        assert!(summary.warnings[0].contains(reason), "{:?}", summary.warnings);
    }
}

#[test]
fn each_kind_of_loss_is_named_with_its_numbers() {
    let findings = |category, name, length| {
        let events = [
            step(1, 0, 100),
            event("kernel", "gemm", 7, 0, 30),
            event(category, name, 8, 30, length),
        ];
        Summary::of(vec![rank(0, events)]).findings.join("\n")
    };
    let starts = |text: String, start: &str| assert!(text.starts_with(start), "{text}");
    starts(
        findings("user_annotation", LOADER, 62),
        "Input-bound: 62% of each step (62.0 ms of 100.0 ms)",
    );
    starts(findings("kernel", "ncclKernel", 40), "Communication-bound: 40%");
    starts(findings("cpu_op", "item", 40), "Host-bound: 70%");
    assert_eq!(findings("kernel", "gemm", 60), "");
}

#[test]
fn ranks_that_take_turns_are_one_finding_with_what_the_late_one_did() {
    let turns = |number: u32| {
        let events = steps(9, |step, at| match step % 3 == u64::from(number) {
            true => [sample(&["a.py(1): f", "(gc)"], at, 70), vec![gloo(at + 98, 2)]].concat(),
            false => vec![gloo(at + 28, 72)],
        });
        rank(number, events)
    };
    let summary = Summary::of(Vec::from_iter((0..3).map(turns)));
    let [finding] = &summary.finding_details[..] else { panic!("{:?}", summary.findings) };
    assert_eq!(
        (summary.straggler, &*finding.ranks, finding.cause),
        (None, &[0, 1, 2][..], Cause::Gc)
    );
    assert!(finding.text.contains("In 8 of the 8 steps after the first, the rest wait 70 ms"));
}

#[test]
fn a_slow_step_is_the_fault_of_the_rank_that_did_not_wait() {
    let run = |number: u32| {
        let starts = [0, 100, 200, 1300, 1400, 1500];
        let steps = (0..).zip(starts.windows(2)).map(|(it, at)| step(it, at[0], at[1] - at[0]));
        let waits = (0..5).map(|it| gloo(starts[it + 1] - 1, 1));
        let calls = ["t.py(9): <module>", "t.py(4): save", "t.py(2): write", "(files)"];
        let slow = if number == 1 { sample(&calls, 250, 1000) } else { vec![gloo(250, 1000)] };
        rank(number, steps.chain(waits).chain(slow))
    };
    let summary = Summary::of(vec![run(0), run(1)]);
    let [finding] = &summary.finding_details[..] else { panic!("{:?}", summary.findings) };
    assert_eq!(
        (finding.kind, &*finding.ranks, finding.cause),
        (Kind::SlowStep, &[1][..], Cause::Io)
    );
    assert_eq!((finding.first_step, finding.lost_ms), (Some(2), 1000.0));
    assert!(finding.text.ends_with("on rank 1 in write (t.py:2) under save (t.py:4), on files."));
}

#[test]
fn a_missing_rank_is_named() {
    let of = |rank, size: Option<u32>| {
        trace(json!({"distributedInfo": {"rank": rank, "world_size": size}}), [step(1, 0, 5)])
    };
    let first_warning = |ranks| Summary::of(ranks).warnings.remove(0);
    assert!(first_warning(vec![of(1, Some(4))]).starts_with("there is no trace of ranks 0,2-3:"));
    assert!(
        first_warning(vec![of(0, None), of(2, None)]).starts_with("there is no trace of rank 1:")
    );
    assert_eq!(Summary::of(vec![of(3, None)]).warnings, [""; 0]);
}
