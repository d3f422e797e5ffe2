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

#[test]
fn negative_infinity_is_a_mask_only_where_a_mask_can_be() {
    let loss = with(masked(), json!({"Max": "-Infinity"}));
    for (name, entry) in [
        ("Module.a.Attention.backward.0", backward(fine(), masked())),
        ("Module.a.Attention.parameters_grad.0", json!({"weight": [masked()]})),
        (
            "Module.a.Attention.forward.0",
            with(call(fine(), fine()), json!({"parameters": {"w": masked()}})),
        ),
        ("Module.a.Linear.forward.0", call(fine(), masked())),
        ("Module.a.Critic.forward.0", call(fine(), loss.clone())),
        ("Aten.div.0.backward", backward(fine(), masked())),
        ("Aten.where.0.forward", call(fine(), loss)),
        ("Aten.log_.0.forward", call(fine(), masked())),
        ("Aten.addmm.0.forward", call(fine(), masked())),
    ] {
        assert_eq!(named(&search(json!({name: entry}))).0, name);
    }
    let report = search(json!({
        "Module.a.Attention.forward.0": with(call(masked(), masked()), json!({"buffers": {"b": masked()}})),
        "Aten.masked_fill.0.backward": fill(), "Aten.add.0.backward": backward(masked(), masked()),
    }));
    assert_eq!(report.differences, 0);
}

#[test]
fn an_overflow_of_scaled_gradients_is_none() {
    const BACK: &str = "Module.a.Linear.backward.0";
    let step = |dtype, scale: f64, output| {
        let scales = [scale, 1.0].map(|it| json!({"type": "float", "value": it}));
        search(json!({
            "Module.a.Linear.forward.0": call(fine(), output),
            "LossScale.0.backward": {"output": scales},
            BACK: backward(typed(dtype, fine()), nan()),
            "Aten.mul_.0.forward": call(nan(), nan()),
        }))
    };
    let handled = step("float16", 1024.0, fine());
    assert_eq!(handled.differences, 0);
    assert!(handled.warnings[0].contains("loss scaling") && handled.warnings[0].contains(BACK));
    assert_eq!(named(&step("float16", 1.0, fine())).0, BACK);
    assert_eq!(named(&step("float32", 1024.0, fine())).0, BACK);
    assert_eq!(named(&step("float16", 1024.0, nan())).0, "Module.a.Linear.forward.0");
}

fn search_ranks(ranks: [Value; 2], parents: &Value) -> Report {
    let mut runs = Runs::new();
    for (rank, data) in ranks.into_iter().enumerate() {
        runs = runs.dump(&format!("a/step0/rank{rank}"), ours(data));
        runs = runs.file(&format!("a/step0/rank{rank}/construct.json"), parents.to_string());
    }
    find_non_finite(&runs.path("a"), &Options::default(), None).unwrap()
}

#[test]
fn a_rank_that_only_received_it_is_not_its_origin() {
    const FIRST: &str = "Module.0.Linear.forward.0";
    const SHARED: &str = "Module.1.Row.forward.0";
    let data = || with(nan(), json!({"shape": [7]}));
    let origin = json!({FIRST: call(data(), nan()), SHARED: call(nan(), nan())});
    let receiver = json!({FIRST: call(fine(), fine()), SHARED: call(fine(), nan())});
    let report = search_ranks([receiver.clone(), origin.clone()], &json!({}));
    assert_eq!((named(&report).0, place(&report).1), (FIRST, Some(1)));

    let reduce = "Distributed.allreduce_.0.forward";
    let seen = json!({FIRST: call(fine(), fine()), reduce: {}, SHARED: call(fine(), data())});
    assert_eq!(place(&search_ranks([seen, origin], &json!({reduce: SHARED}))).1, Some(1));

    let next_stage = json!({FIRST: call(nan(), nan()), SHARED: call(nan(), nan())});
    assert_eq!(place(&search_ranks([next_stage, receiver.clone()], &json!({}))).1, Some(1));

    // Its weights were updated with the gradients of the other.
    let again = with(call(fine(), nan()), json!({"parameters": {"weight": nan()}}));
    let updated = |first| json!({FIRST: first, "Module.0.Linear.forward.1": again});
    let ranks = [updated(call(fine(), fine())), updated(call(data(), nan()))];
    let report = search_ranks(ranks, &json!({}));
    assert_eq!((named(&report), place(&report).1), ((FIRST, Kind::Input), Some(1)));

    let tied = search_ranks([receiver.clone(), receiver], &json!({}));
    assert!(tied.warnings[0].ends_with("(such as rank 1): 1"));
}
