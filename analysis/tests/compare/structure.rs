//! Runs that make other calls.

use dyn_prof_analysis::compare::{Kind, Report};
use serde_json::{Map, Value, json};

use crate::support::*;

/// Operators, each of which takes the result of the one before and gives one of that size.
fn chain(operators: &[(&str, f64)]) -> Value {
    let (mut data, mut input) = (Map::new(), 1.0);
    for &(operator, output) in operators {
        let number = data.keys().filter(|it| it.starts_with(&format!("Aten.{operator}."))).count();
        data.insert(format!("Aten.{operator}.{number}.forward"), call(sized(input), sized(output)));
        input = output;
    }
    data.into()
}

/// Which side is the reference must not matter.
fn both_ways(a: &Value, b: &Value) -> [Report; 2] {
    [Runs::of(a.clone(), b.clone()).compare(), Runs::of(b.clone(), a.clone()).compare()]
}

#[test]
fn an_operator_more_is_no_difference_and_hides_none() {
    let a = chain(&[("mm", 2.0), ("mul", 3.0), ("mul", 5.0), ("mm", 7.0)]);
    let b = |last| chain(&[("mm", 2.0), ("mul", 2.0), ("mul", 3.0), ("mul", 5.0), ("mm", last)]);
    for report in both_ways(&a, &b(7.0)) {
        assert_eq!((report.differences, report.entries), (0, 4));
        assert!(report.warnings[0].contains("Aten.mul.0.forward"));
    }
    for report in both_ways(&a, &b(7.1)) {
        assert_eq!((named(&report), report.differences), (("Aten.mm.1.forward", Kind::Output), 1));
    }
}

#[test]
fn an_operator_that_changes_what_follows_is_named() {
    let a = chain(&[("mm", 2.0), ("tanh", 3.0), ("mm", 7.0)]);
    let b = chain(&[("mm", 2.0), ("tanh", 3.0), ("mul", 4.0), ("mm", 9.0)]);
    for report in both_ways(&a, &b) {
        assert_eq!(named(&report), ("Aten.mul.0.forward", Kind::Missing));
    }
    let ending = |operator, output| chain(&[("mm", 2.0), (operator, output)]);
    let report = Runs::of(ending("silu", 3.0), ending("relu", 4.0)).compare();
    assert_eq!(named(&report), ("Aten.relu.0.forward", Kind::Missing));
    assert_eq!(Runs::of(ending("silu", 3.0), ending("swish", 3.0)).compare().differences, 0);
}

#[test]
fn look_alikes_on_two_ways_to_one_result_are_no_pair() {
    let scaled_after = chain(&[("mm", 2.0), ("bmm", 8.0), ("div", 4.0), ("exp", 5.0)]);
    let scaled_before = chain(&[("mm", 2.0), ("mul", 1.0), ("bmm", 4.0), ("exp", 5.0)]);
    assert!(both_ways(&scaled_after, &scaled_before).iter().all(|it| it.differences == 0));
}

#[test]
fn operators_may_change_places() {
    let [q, k] = [2.0, 3.0].map(|it| call(sized(it), sized(it * it)));
    let run = |first, second| json!({"Aten.mm.0.forward": first, "Aten.mm.1.forward": second});
    assert_eq!(Runs::of(run(&q, &k), run(&k, &q)).compare().differences, 0);
}

#[test]
fn modules_keep_their_counterparts_when_numbers_and_classes_change() {
    let a = json!({
        "Module.0.Linear.forward.0": layer(1.0, 2.0, 3.0),
        "Module.1.Linear.forward.0": layer(3.0, 4.0, 5.0),
        "Module.2.Linear.forward.0": layer(5.0, 6.0, 7.0),
        "Module.2.Linear.backward.0": backward(sized(1.0), sized(2.0)),
    });
    let b = |gradient| {
        json!({
            "Module.0.FusedLinear.forward.0": layer(1.0, 2.0, 3.0),
            "Module.1.Identity.forward.0": call(sized(3.0), sized(3.0)),
            "Module.2.Linear.forward.0": layer(3.0, 4.0, 5.0),
            "Module.3.Linear.forward.0": layer(5.0, 6.0, 7.0),
            "Module.3.Linear.backward.0": backward(sized(1.0), sized(gradient)),
        })
    };
    assert!(both_ways(&a, &b(2.0)).iter().all(|it| (it.differences, it.entries) == (0, 4)));
    assert_eq!(named(&Runs::of(a, b(2.1)).compare()), ("Module.3.Linear.backward.0", Kind::Output));
}

#[test]
fn an_extra_module_is_named_only_if_it_changes_what_follows() {
    const EXTRA: &str = "Module.extra.Dropout.forward.0";
    const LAST: &str = "Module.two.Linear.forward.0";
    let a = json!({LAST: layer(1.0, 1.0, 1.0)});
    for (output, weight, expected) in
        [(2.0, 1.0, (EXTRA, Kind::Missing)), (1.0, 2.0, (LAST, Kind::Parameter))]
    {
        let b = json!({EXTRA: call(sized(1.0), sized(output)), LAST: layer(output, weight, 2.0)});
        assert!(both_ways(&a, &b).iter().all(|it| named(it) == expected));
    }
}

#[test]
fn a_gradient_that_one_run_lacks_is_a_difference() {
    const GRADS: &str = "Module.one.Linear.parameters_grad.0";
    let a = json!({"Module.one.Linear.forward.0": layer(1.0, 1.0, 1.0)});
    let b = with(a.clone(), json!({GRADS: {"weight": [sized(1.0)]}}));
    assert!(both_ways(&a, &b).iter().all(|it| named(it) == (GRADS, Kind::Missing)));
}

#[test]
fn other_arguments_and_extra_results_count_only_if_the_results_differ() {
    const ATTENTION: &str = "Module.attention.Attention.forward.0";
    let eager = json!({ATTENTION: {
        "input_args": [sized(1.0)], "input_kwargs": {"mask": sized(9.0)}, "output": [sized(2.0), sized(0.1)],
    }});
    let fused = |output| json!({ATTENTION: call(sized(1.0), sized(output))});
    assert!(both_ways(&eager, &fused(2.0)).iter().all(|it| it.differences == 0));
    for report in both_ways(&eager, &fused(2.1)) {
        assert_eq!(named(&report), (ATTENTION, Kind::Output));
        assert!(reason(&report).starts_with("its inputs agree, apart from kwargs.mask"));
    }
}
