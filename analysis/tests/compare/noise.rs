//! Runs in other precisions.

use serde_json::{Value, json};

use crate::support::*;

const ONE: &str = "Module.one.Linear.forward.0";
const TWO: &str = "Module.two.Linear.forward.0";

/// A tensor of many values, with that largest one and that norm.
fn wide(dtype: &str, max: f64, norm: f64) -> Value {
    typed(dtype, json!({"shape": [10_000], "Max": max, "Min": -1.0, "Mean": 0.0, "Norm": norm}))
}

fn plain() -> Value {
    wide("float32", 4.0, 100.0)
}

/// What differs between two runs that have rounded otherwise in their first layer.
fn after_noise(name: &str, a: Value, b: Value) -> usize {
    let run = |dtype, last| json!({ONE: call(plain(), wide(dtype, 4.0, 100.0)), name: last});
    Runs::of(run("float32", a), run("bfloat16", b)).compare().differences
}

#[test]
fn the_coarser_type_sets_the_tolerance() {
    for (dtype, norm, differences) in
        [("bfloat16", 102.0, 0), ("bfloat16", 105.0, 1), ("float16", 102.0, 1)]
    {
        let [a, b] = [plain(), wide(dtype, 4.0, norm)].map(|it| json!({ONE: call(plain(), it)}));
        assert_eq!(Runs::of(a.clone(), b.clone()).compare().differences, differences);
        assert_eq!(Runs::of(b, a).compare().differences, differences);
    }
}

#[test]
fn gradients_may_scatter_but_not_grow() {
    let giving = |max, norm| backward(plain(), wide("float32", max, norm));
    let back = "Module.one.Linear.backward.0";
    assert_eq!(after_noise(back, giving(4.0, 100.0), giving(5.0, 101.0)), 0);
    assert_eq!(after_noise(back, giving(4.0, 100.0), giving(4.2, 105.0)), 1);
}

#[test]
fn a_near_tie_may_go_either_way_but_other_tokens_are_a_difference() {
    let indices = |norm| wide("int64", 7.0, norm);
    let choice = |max, norm| call(wide("float32", max, 100.0), indices(norm));
    assert_eq!(after_noise(TWO, choice(4.0, 400.0), choice(4.01, 401.0)), 0);
    assert_eq!(after_noise(TWO, choice(4.0, 400.0), choice(4.01, 200.0)), 1);
    assert_eq!(after_noise(TWO, call(indices(400.0), plain()), call(indices(401.0), plain())), 1);
}

#[test]
fn masks_are_the_same_whatever_they_are_filled_with() {
    let mask = |dtype, fill: f64, share: f64| {
        let figures = json!({"Max": 0.0, "Min": fill, "Mean": fill * share});
        json!({ONE: call(plain(), with(wide(dtype, 0.0, -fill), figures))})
    };
    let differences = |share| {
        let single = mask("float32", f32::MIN.into(), 0.5);
        Runs::of(single, mask("float16", -65504.0, share)).compare().differences
    };
    assert_eq!((differences(0.5), differences(0.4)), (0, 1));
}

#[test]
fn weights_inherit_the_noise_of_earlier_steps_only() {
    let run = |dtype, norm| {
        let weights = json!({"parameters": {"weight": wide("float32", 4.0, norm)}});
        ours(
            json!({ONE: call(plain(), wide(dtype, 4.0, 100.0)), TWO: with(call(plain(), plain()), weights)}),
        )
    };
    let differences = |first, second| {
        let runs = Runs::new().dump("a/step0/rank0", run("float32", 100.0));
        let runs = runs.dump("a/step1/rank0", run("float32", 100.0));
        let runs = runs.dump("b/step0/rank0", run("bfloat16", first));
        runs.dump("b/step1/rank0", run("bfloat16", second)).compare().differences
    };
    assert_eq!((differences(100.0, 100.5), differences(100.5, 100.0)), (0, 1));
}

#[test]
fn an_expert_may_get_a_token_more_but_not_twice_as_many() {
    let taking = |rows: u32| {
        let tokens = with(plain(), json!({"shape": [rows, 100]}));
        call(tokens.clone(), tokens)
    };
    assert_eq!(after_noise(TWO, taking(100), taking(101)), 0);
    assert_eq!(after_noise(TWO, taking(100), taking(200)), 1);
}

#[test]
fn counts_of_tokens_may_follow_a_near_tie() {
    let run = |dtype, max, indices, counts| {
        json!({
            ONE: call(plain(), wide(dtype, 4.0, 100.0)),
            "Aten.topk.0.forward": call(wide("float32", max, 100.0), wide("int64", 7.0, indices)),
            "Aten.sum.0.forward": call(wide("int64", 1.0, 16.0), wide("int64", 9.0, counts)),
        })
    };
    let differences = |indices, counts| {
        let b = run("bfloat16", 4.01, indices, counts);
        Runs::of(run("float32", 4.0, 400.0, 256.0), b).compare().differences
    };
    assert_eq!(differences(401.0, 257.0), 0);
    assert_eq!((differences(400.0, 257.0), differences(401.0, 512.0)), (1, 1));
}

#[test]
fn an_optimizer_magnifies_the_noise_in_a_bias() {
    let run = |dtype, shape: &[u32], norm| {
        let gradient = with(wide("float32", 4.0, norm), json!({"shape": shape}));
        json!({
            "Aten.mm.0.backward": backward(plain(), wide(dtype, 4.0, 100.0)),
            "Aten._foreach_lerp_.0.forward": {"input_args": [gradient]},
        })
    };
    let differences = |shape, norm| {
        Runs::of(run("float32", shape, 100.0), run("bfloat16", shape, norm)).compare().differences
    };
    assert_eq!(differences(&[1024], 120.0), 0);
    assert_eq!((differences(&[1024], 200.0), differences(&[32, 32], 120.0)), (1, 1));
}
