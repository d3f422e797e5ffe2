//! Runs with other loss scales.

use dyn_prof_analysis::compare::{Kind, Report};
use serde_json::{Value, json};

use crate::support::*;

const BACK: &str = "Module.one.Linear.backward.0";

/// A step whose gradients are `scale` times their size, and that may say so.
fn step(scale: f64, is_stated: bool, passed: Value) -> Value {
    let stated = json!({"output": ([scale, 1.0].map(|it| json!({"type": "float", "value": it})))});
    let mut data = json!({
        "Module.one.Linear.forward.0": layer(1.0, 2.0, 3.0),
        "Loss.0.forward": {"output": [sized(4.0 * scale)]},
        "LossScale.0.backward": stated,
        "Aten.mm.0.backward": {"input": [sized(scale), sized(2.0)], "output": [sized(2.0 * scale)]},
        BACK: backward(typed("float16", sized(scale)), passed),
    });
    data.as_object_mut().unwrap().retain(|name, _| is_stated || !name.starts_with("LossScale"));
    data
}

fn scaled(scale: f64, gradient: f64) -> Value {
    step(scale, scale > 1.0, sized(gradient * scale))
}

fn compare(a: Value, b: Value) -> Report {
    Runs::of(a, b).compare()
}

#[test]
fn gradients_are_compared_without_their_scales() {
    for (a, b) in [(1.0, 1024.0), (1024.0, 1.0), (1024.0, 512.0), (1.0, 1000.0)] {
        assert_eq!(compare(scaled(a, 2.0), scaled(b, 2.0)).differences, 0);
        let report = compare(scaled(a, 2.0), scaled(b, 4.0));
        assert_eq!(named(&report), (BACK, Kind::Output));
        assert!(reason(&report).contains("50% apart"));
    }
}

#[test]
fn a_dump_that_states_no_scale_may_have_one() {
    assert_eq!(compare(step(1024.0, false, sized(2048.0)), scaled(1024.0, 2.0)).differences, 0);
}

#[test]
fn an_overflow_is_a_difference_only_at_the_same_scale() {
    let overflowed = || step(1024.0, true, with(sized(1.0), json!({"Max": "Infinity"})));
    let report = compare(scaled(1.0, 2.0), overflowed());
    assert_eq!(report.differences, 0);
    assert!(report.warnings[0].contains(&format!("from {BACK} in B on")));
    assert_eq!(named(&compare(scaled(1024.0, 2.0), overflowed())), (BACK, Kind::Output));
}
