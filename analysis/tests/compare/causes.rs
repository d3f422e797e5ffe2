//! Which of many differences is named.

use dyn_prof_analysis::compare::Kind;
use serde_json::{Value, json};

use crate::support::*;

const ONE: &str = "Module.one.Linear.forward.0";
const TWO: &str = "Module.two.Linear.forward.0";
const BLOCK: &str = "Module.block.Block.forward.0";
const BACK: &str = "Module.loss.Loss.backward.0";
const GRADS: &str = "Module.one.Linear.parameters_grad.0";

#[test]
fn a_scaled_weight_is_named_at_its_layer_and_not_at_the_operator_that_read_it() {
    let run = |w| {
        json!({
            ONE: layer(1.0, 1.0, 1.0), "Aten.t.1.forward": call(sized(w), sized(w)),
            TWO: layer(1.0, w, w), BLOCK: call(sized(1.0), sized(w)),
        })
    };
    let report = Runs::of(run(1.0), run(1.05)).compare();
    assert_eq!((named(&report), report.differences), ((TWO, Kind::Parameter), 3));
    assert!(reason(&report).starts_with("its inputs agree, but parameters.weight differs: "));
    assert!(reason(&report).ends_with(" in B (4.8% apart; 0.01% is allowed)"));
    assert_eq!(Runs::of(run(1.05), run(1.05)).compare().differences, 0);
}

#[test]
fn other_data_is_not_blamed_on_the_backward_pass_nor_on_the_next_steps_weights() {
    let run = |x| {
        json!({
            ONE: layer(x, 1.0, x), BACK: backward(sized(1.0), sized(x)),
            GRADS: {"weight": [sized(x)]},
        })
    };
    let next = |w| ours(json!({ONE: layer(1.0, w, w)}));
    let runs = Runs::of(run(1.0), run(2.0));
    let report = runs.dump("a/step1/rank0", next(1.0)).dump("b/step1/rank0", next(2.0)).compare();
    assert_eq!((named(&report), place(&report)), ((ONE, Kind::Input), (Some(0), Some(0))));
    assert!(reason(&report).contains("no entry is the cause"));
}

#[test]
fn a_backward_pass_is_the_cause_when_the_forward_pass_agrees() {
    let run = |g| {
        json!({
            ONE: layer(1.0, 1.0, 1.0), "Module.inner.Linear.backward.0": backward(sized(g), sized(g)),
            BACK: backward(sized(1.0), sized(g)),
        })
    };
    assert_eq!(named(&Runs::of(run(1.0), run(2.0)).compare()), (BACK, Kind::Output));
}

#[test]
fn inputs_that_barely_agree_convict_only_the_module_that_ran_the_first_difference() {
    let run = |x, noise| json!({ONE: layer(x, 1.0, x), BLOCK: call(sized(noise), sized(x))});
    let runs = Runs::of(run(1.0, 1.0), run(1.001, 1.00009));
    assert_eq!(named(&runs.compare()), (ONE, Kind::Input));
    let runs = runs.file("b/step0/rank0/construct.json", json!({ONE: BLOCK}).to_string());
    assert_eq!(named(&runs.compare()), (BLOCK, Kind::Output));
}

#[test]
fn the_rank_where_it_starts_is_named_and_not_those_that_receive_it() {
    let run = |x, shared| {
        let reduce = call(sized(x), sized(shared));
        ours(json!({
            ONE: layer(x, 1.0, x), "Aten.allreduce_.0.backward": reduce,
            GRADS: {"weight": [sized(shared)]},
        }))
    };
    let runs =
        Runs::new().dump("a/step0/rank0", run(1.0, 1.0)).dump("a/step0/rank1", run(1.0, 1.0));
    let report =
        runs.dump("b/step0/rank0", run(1.0, 1.5)).dump("b/step0/rank1", run(2.0, 1.5)).compare();
    assert_eq!((named(&report), place(&report)), ((ONE, Kind::Input), (Some(0), Some(1))));
}

#[test]
fn a_later_stage_of_a_pipeline_is_not_blamed_for_its_inputs() {
    let first = |w| ours(json!({ONE: layer(1.0, 1.0, 1.0), TWO: layer(1.0, w, w)}));
    let second = |x| ours(json!({ONE: layer(x, 1.0, x)}));
    let runs = Runs::new().dump("a/step0/rank1", first(1.0)).dump("a/step0/rank0", second(1.0));
    let report =
        runs.dump("b/step0/rank1", first(2.0)).dump("b/step0/rank0", second(2.0)).compare();
    assert_eq!((named(&report), place(&report)), ((TWO, Kind::Parameter), (Some(0), Some(1))));
}

#[test]
fn without_inputs_nothing_is_said_to_agree() {
    let run = |x| -> Value { json!({ONE: {"output": [sized(x)]}, TWO: {"output": [sized(x)]}}) };
    let report = Runs::of(run(1.0), run(2.0)).compare();
    assert_eq!(named(&report), (ONE, Kind::Untraced));
    assert!(reason(&report).starts_with("output.0 differs"));
}
