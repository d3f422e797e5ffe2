//! Changes, and the verdict on them.

use dyn_prof_analysis::summary::{Changes, Rank, Run, Summary, Verdict};
use serde_json::{Value, json};

use crate::{event, rank, sample, step, trace};

fn between(before: Vec<Rank>, after: Vec<Rank>) -> Changes {
    let [before, after] = [before, after].map(|ranks| Run::of_capture(&Summary::of(ranks)));
    Changes::between(&before, &after, 0.05)
}

fn lasting(lengths: impl IntoIterator<Item = u64>) -> Vec<Value> {
    (0..).zip(lengths).map(|(number, length)| step(number, number * 1000, length)).collect()
}

#[test]
fn changes_are_per_step_and_rank() {
    let capture = |ranks: u32, steps: u64, op: &str, length: u64| {
        let one = |at| [step(at, at * 100, 2 * length), event("cpu_op", op, 1, at * 100, length)];
        (0..ranks).map(|number| rank(number, (0..steps).flat_map(one))).collect()
    };
    let changes = between(capture(1, 2, "old", 10), capture(2, 4, "new", 30));
    let all = changes.step[..1].iter().chain(&changes.ops);
    let all: Vec<_> = all.map(|it| (&*it.name, it.before_us / 1e3, it.after_us / 1e3)).collect();
    assert_eq!(all, [("step", 20.0, 60.0), ("new", 0.0, 30.0), ("old", 10.0, 0.0)]);
}

#[test]
fn slower_is_by_more_than_the_limit_and_the_noise() {
    let steady = |ms: u64| Vec::from_iter((0..16).map(|it| ms + it % 2));
    let wandering = |ms: u64| Vec::from_iter((0..16).map(|it| ms - 40 + it * 5));
    let hiccup = [vec![900], steady(100)].concat();
    let alternating = |a, b| Vec::from_iter([a, b].into_iter().cycle().take(31));
    for (before, after, verdict) in [
        (alternating(100, 150), alternating(130, 195), Verdict::Slower),
        (alternating(100, 150), alternating(150, 100), Verdict::NotSlower),
        (steady(100), steady(115), Verdict::Slower),
        (hiccup.clone(), steady(115), Verdict::Slower),
        (steady(100), hiccup, Verdict::NotSlower),
        (steady(100), steady(104), Verdict::NotSlower),
        (steady(100), steady(50), Verdict::NotSlower),
        (wandering(100), wandering(115), Verdict::WithinNoise),
        (steady(100), vec![300; 4], Verdict::TooFewSteps),
        (steady(100), vec![], Verdict::TooFewSteps),
    ] {
        let changes = between(vec![rank(0, lasting(before))], vec![rank(0, lasting(after))]);
        assert_eq!(changes.verdict, verdict, "{}", changes.text);
    }
}

#[test]
fn a_host_that_is_slower_at_everything_is_no_regression_but_larger_products_are() {
    let run = |view_ms: u64, product_ms: u64| {
        let names = ["view", "t", "select", "slice"].map(|it| (it, view_ms)).into_iter();
        let ops = Vec::from_iter(names.chain([("mm", product_ms), ("add", product_ms)]));
        let events = (0..30).flat_map(|number| {
            let own = (0..).zip(&ops).map(move |(thread, (name, ms))| {
                event("cpu_op", &format!("aten::{name}"), thread + 2, number * 1000, *ms)
            });
            own.chain([step(number, number * 1000, 4 * view_ms + 2 * product_ms)])
        });
        vec![rank(0, events)]
    };
    let drifted = between(run(5, 50), run(6, 60));
    assert!(drifted.text.contains("once +20.0% is put down to the speed"), "{}", drifted.text);
    assert_eq!(drifted.verdict, Verdict::NotSlower);
    assert_eq!(between(run(5, 50), run(5, 60)).verdict, Verdict::Slower);
}

#[test]
fn runs_that_were_not_recorded_alike_get_no_verdict() {
    let run = |header: Value| vec![trace(header, lasting([100; 8]))];
    let of = |rank: u32, size: u32| json!({"distributedInfo": {"rank": rank, "world_size": size}});
    for (before, after, said) in [
        (json!({}), json!({"with_stack": 1}), "only the later one was recorded with with_stack"),
        (of(0, 2), of(0, 4), "had 2 ranks"),
        (of(0, 2), of(1, 2), "the baseline has rank 0, and the later one has rank 1"),
    ] {
        let changes = between(run(before), run(after));
        assert_eq!(changes.verdict, Verdict::Unlike);
        assert!(changes.text.contains(said), "{}", changes.text);
    }
}

#[test]
fn the_new_line_is_named_though_the_others_have_moved_to_another_checkout() {
    let run = |lines: &[(&str, u64, u64)], length| {
        let samples = (0..8).flat_map(|step| {
            lines
                .iter()
                .flat_map(move |&(line, at, ms)| sample(&[line, "(python)"], step * 1000 + at, ms))
        });
        vec![rank(0, lasting([length; 8]).into_iter().chain(samples))]
    };
    let before = run(&[("/old/t.py(5): main", 0, 100)], 100);
    let after = run(&[("/new/t.py(4): main", 0, 20), ("/new/t.py(6): main", 20, 100)], 120);
    let text = between(before, after).text;
    assert!(text.ends_with("the noise is 0.0%. Lines: main (t.py:4) +20.0 ms."), "{text}");
}
