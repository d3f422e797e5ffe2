//! Stragglers, findings and changes.

use dyn_prof_analysis::summary::{Changes, Rank, Summary};
use serde_json::json;

use crate::{LOADER, event, rank, step};

/// Steps of 100 ms that end in these `waits`, on a host whose clock is hours from the others'.
fn waiting(number: u32, waits: &[u64]) -> Rank {
    let steps = (0..).zip(waits).flat_map(|(index, &wait)| {
        let start = u64::from(number) * 10_000_000 + index * 100;
        let collective = event("user_annotation", "gloo:all_reduce", 2, start + 100 - wait, wait);
        [step(index, start, 100), collective]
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
    let figures = json!({"lag_ms": 48.0, "step_ms": 100.0, "extra_data_ms": 0.0});
    let expected = json!([{
        "kind": "straggler", "ranks": [2], "first_step": 1, "last_step": 3, "cause": "unknown",
        "lost_ms": 144.0, "text": summary.findings[0].strip_prefix("Straggler: "),
        "evidence": {"figures": figures, "frames": []}, "advice": null,
    }]);
    assert_eq!(details, Some(expected));
    assert_eq!(serde_json::from_value::<Summary>(written).unwrap().findings, summary.findings);
}

#[test]
fn a_profiler_that_was_slow_to_start_does_not_hide_it() {
    assert_eq!(judge(&[&[2, 50, 50], &[90, 2, 2]]).straggler, Some(1));
}

#[test]
fn lags_that_are_small_or_rare_or_take_turns_name_nobody() {
    for waits in [
        [&[16; 5][..], &[2; 5]],
        [&[2, 2, 90, 2, 90], &[2; 5]],
        [&[50, 2, 50, 2, 50], &[2, 50, 2, 50, 2]],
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
    starts(findings("user_annotation", LOADER, 62), "Input-bound: 62% of each step (62 of 100 ms)");
    starts(findings("kernel", "ncclKernel", 40), "Communication-bound: 40%");
    starts(findings("cpu_op", "item", 40), "Host-bound: 70%");
    assert_eq!(findings("kernel", "gemm", 60), "");
}

#[test]
fn changes_are_per_step_and_rank() {
    let capture = |ranks: u32, steps: u64, op: &str, length: u64| {
        let one = |at| [step(at, at * 100, 2 * length), event("cpu_op", op, 1, at * 100, length)];
        Summary::of((0..ranks).map(|number| rank(number, (0..steps).flat_map(one))).collect())
    };
    let changes = Changes::between(&capture(1, 2, "old", 10), &capture(2, 4, "new", 30));
    let all = changes.step[..1].iter().chain(&changes.ops);
    let all: Vec<_> = all.map(|it| (&*it.name, it.before_us / 1e3, it.after_us / 1e3)).collect();
    assert_eq!(all, [("step", 20.0, 60.0), ("new", 0.0, 30.0), ("old", 10.0, 0.0)]);
}
