//! The search of one dump.

use dyn_prof_analysis::compare::{Kind, Options, Report, find_non_finite};
use serde_json::{Value, json};

use crate::support::*;

fn search(data: Value) -> Report {
    let text = msprobes(data).to_string();
    let bare = ["NaN", "Infinity", "-Infinity"]
        .iter()
        .fold(text, |text, it| text.replace(&format!("\"{it}\""), it));
    let runs = Runs::new().file("a/dump.json", bare);
    find_non_finite(&runs.path("a"), &Options::default(), None).unwrap()
}

fn fine() -> Value {
    sized(1.0)
}

fn nan() -> Value {
    with(fine(), json!({"Max": "NaN", "Min": "NaN", "Mean": "NaN", "Norm": "NaN"}))
}

fn masked() -> Value {
    with(fine(), json!({"Min": "-Infinity", "Mean": "-Infinity", "Norm": "Infinity"}))
}

fn fill() -> Value {
    json!({"input_args": [fine(), {"type": "float", "value": "-Infinity"}], "output": [masked()]})
}

#[test]
fn the_origin_is_named_and_not_the_first_to_take_it_in() {
    let infinite = with(fine(), json!({"Max": "Infinity"}));
    let report = search(json!({"child": call(infinite, nan()), "parent": call(fine(), nan())}));
    assert_eq!((named(&report), report.differences), (("parent", Kind::Output), 2));

    let owner = with(call(fine(), nan()), json!({"parameters": {"weight": nan()}}));
    let report = search(json!({"fill": fill(), "t": call(nan(), nan()), "owner": owner}));
    assert_eq!(named(&report), ("owner", Kind::Parameter));
}

#[test]
fn nan_in_the_data_is_not_blamed_on_the_backward_pass() {
    let report =
        search(json!({"first": call(nan(), nan()), "loss.0.backward": backward(fine(), nan())}));
    assert_eq!(named(&report), ("first", Kind::Input));
}

#[test]
fn a_mask_an_overflowed_norm_and_an_infinite_argument_are_fine() {
    let clamp = call(
        json!({"type": "float", "value": "Infinity"}),
        with(fine(), json!({"Norm": "Infinity"})),
    );
    let report = search(json!({"fill": fill(), "softmax": call(masked(), fine()), "clamp": clamp}));
    assert_eq!(report.differences, 0);
    assert!(report.warnings[0].starts_with("there is -Inf, first in fill"));
}

#[test]
fn negative_infinity_that_becomes_nan_is_traced_to_where_it_was_computed() {
    let run = |source| json!({"source": source, "view": call(masked(), masked()), "mul": call(masked(), nan())});
    assert_eq!(named(&search(run(call(fine(), masked())))), ("source", Kind::Output));
    let report = search(run(fill()));
    assert_eq!(
        (named(&report).0, reason(&report)),
        ("mul", "input.0 has -Inf, and output.0 has NaN")
    );
}
