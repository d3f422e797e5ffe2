use super::*;
use crate::tensor::Dtype;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

fn tensor(values: &[f64]) -> Tensor {
    let bytes = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
    Tensor { dtype: Dtype::F64, shape: vec![values.len()], bytes }
}

/// Before the step it was `[1, -1]`.
fn observed(values: &[f64]) -> ObservedTensor {
    let values = tensor(values);
    let stats = Some(values.view().stats());
    ObservedTensor {
        stats,
        values: Some(values),
        previous: Some(tensor(&[1.0, -1.0])),
        ..ObservedTensor::default()
    }
}

fn condition(text: &str) -> Result<Condition, String> {
    let mut words = text.split(' ');
    let name = words.next().unwrap();
    let params = words.map(|it| it.split_once('=').unwrap());
    Condition::new(name, params.map(|(key, value)| (key.into(), value.parse().unwrap())).collect())
}

#[test]
fn each_condition_and_comparison_fires_and_holds_its_fire() {
    let bounds = "range_start_inclusive=0 range_end_inclusive=1";
    let cases: [(String, &[f64], f64, &[f64]); 24] = [
        ("tensor_overflow".into(), &[NAN, 1.0, INF], 2.0, &[f64::MAX]),
        ("weight_overflow".into(), &[-INF], 1.0, &[0.0]),
        ("gradient_exploding".into(), &[NAN], 1.0, &[1e30]),
        ("tensor_too_large abs_mean_gt=2".into(), &[-3.0, 3.0], 3.0, &[-2.0, 2.0]),
        ("tensor_too_large max_gt=2".into(), &[-9.0, 3.0], 3.0, &[-9.0, 2.0]),
        ("weight_too_large min_gt=2".into(), &[9.0, 3.0], 3.0, &[9.0, 2.0]),
        ("gradient_too_large mean_gt=2".into(), &[1.0, 5.0], 3.0, &[-5.0, 5.0]),
        ("tensor_too_small max_lt=2".into(), &[0.0, 1.0], 1.0, &[0.0, 2.0]),
        ("tensor_too_small mean_lt=0".into(), &[-3.0, 1.0], -1.0, &[-1.0, 1.0]),
        ("weight_too_small min_lt=0".into(), &[-1.0, 5.0], -1.0, &[0.0, 5.0]),
        ("gradient_vanishing abs_mean_lt=1".into(), &[-0.5, 0.5], 0.5, &[-1.0, 1.0]),
        ("tensor_all_zero".into(), &[0.0, -0.0], 100.0, &[0.0, 1e-300]),
        ("tensor_all_zero zero_percentage_ge=50".into(), &[0.0, 1.0], 50.0, &[0.0, 1.0, 1.0]),
        ("weight_initialization".into(), &[0.0], 100.0, &[0.0, 1.0]),
        ("weight_initialization max_gt=1".into(), &[2.0], 2.0, &[0.0]),
        ("weight_initialization min_lt=-1".into(), &[-2.0], -2.0, &[0.0]),
        ("weight_change_too_large epsilon=0".into(), &[1.5, -1.0], 0.25, &[1.1, -1.0]),
        ("weight_change_too_small".into(), &[1.0, -1.0], 0.0, &[1.001, -1.0]),
        ("weight_not_changed".into(), &[1.000_001, -1.0], 0.0, &[1.0, -1.001]),
        ("weight_not_changed atol=0.5".into(), &[1.4, -1.0], 0.0, &[NAN, -1.0]),
        (format!("tensor_range range_percentage_lt=50 {bounds}"), &[2.0, 3.0], 0.0, &[1.0, 3.0]),
        (
            format!("activation_range range_percentage_gt=50 {bounds}"),
            &[0.0, 1.0],
            100.0,
            &[0.0, 2.0],
        ),
        ("tensor_range max_min_gt=2".into(), &[-1.0, 2.0], 3.0, &[0.0, 2.0]),
        ("activation_range max_min_lt=2".into(), &[1.0, 2.0], 1.0, &[0.0, 2.0]),
    ];
    for (text, fires, expected, quiet) in &cases {
        let condition = condition(text).unwrap();
        let verdict = condition.judge(&observed(fires), 1.0);
        assert!(
            matches!(verdict, Evaluation::Hit { actual, .. } if actual == *expected),
            "{text}: {verdict:?}"
        );
        assert_eq!(condition.judge(&observed(quiet), 1.0), Evaluation::Clear, "{text}");
        assert_eq!(condition.judge(&observed(&[]), 1.0), Evaluation::Clear, "{text}");
    }
    assert!(names().all(|name| cases.iter().any(|case| case.0.starts_with(name))));
}

#[test]
fn what_cannot_be_judged_is_not_called_clear() {
    let judge = |text, tensor| condition(text).unwrap().judge(&tensor, 1.0);
    assert_eq!(
        judge("tensor_too_large max_gt=1", observed(&[NAN, 5.0])),
        Evaluation::Unjudged("it holds NaN")
    );
    assert!(matches!(judge("tensor_overflow", ObservedTensor::default()), Evaluation::Unjudged(_)));
    assert!(matches!(judge("weight_not_changed", observed(&[1.0])), Evaluation::Unjudged(_)));
    let both_nan = ObservedTensor { previous: Some(tensor(&[NAN])), ..observed(&[NAN]) };
    assert!(matches!(judge("weight_not_changed equal_nan=1", both_nan), Evaluation::Hit { .. }));
}

#[test]
fn bad_parameters_get_the_remedy() {
    for (text, remedy) in [
        ("tensor_overflo", "tensor_overflow, "),
        ("operator_overflow", "Ascend"),
        ("tensor_overflow max_gt=1", "no parameters"),
        ("tensor_too_large", "exactly one of"),
        ("tensor_too_large max_gt=1 min_gt=1", "exactly one of"),
        ("tensor_too_large max_lt=1", "it takes abs_mean_gt"),
        ("tensor_too_large max_gt=inf", "finite"),
        ("tensor_all_zero zero_percentage_ge=101", "0 to 100"),
        ("tensor_range range_percentage_gt=1 range_end_inclusive=1", "range_start_inclusive"),
    ] {
        assert!(condition(text).unwrap_err().contains(remedy), "{text}");
    }
}

/// The modules that are blamed among `calls`, each a name, an input and an output.
fn blamed(calls: &[(&str, &[f64], &[f64])]) -> Vec<String> {
    let mut search = OriginSearch::default();
    let observation = |&(module, input, output): &(&str, &[f64], &[f64])| Observation {
        moment: Moment::Output,
        module: module.to_owned(),
        entry: format!("Module.{module}.forward.0"),
        tensors: vec![observed(&[1.0]), observed(output)],
        inputs: vec![observed(input)],
        ..Observation::default()
    };
    let mut found: Vec<_> = calls.iter().filter_map(|it| search.follow(&observation(it))).collect();
    found.extend(search.end_pass());
    found.into_iter().map(|blame| blame.observation.module).collect()
}

#[test]
fn only_the_origin_is_blamed() {
    let (fine, nan): (&[f64], &[f64]) = (&[1.0], &[NAN]);
    assert_eq!(
        blamed(&[("a", fine, fine), ("b", fine, nan), ("c", nan, nan), ("all", fine, nan)]),
        ["b"]
    );
    assert_eq!(blamed(&[("c", nan, nan), ("all", fine, nan)]), ["all"]);
    assert_eq!(blamed(&[("a", nan, nan), ("all", nan, nan)]), ["a"]);
}

#[test]
fn negative_infinity_is_blamed_only_for_what_comes_of_it() {
    let (fine, nan): (&[f64], &[f64]) = (&[1.0], &[NAN]);
    let (mask, scores): (&[f64], &[f64]) = (&[0.0, -INF], &[2.0, -INF]);
    assert!(
        blamed(&[("mask", fine, mask), ("add", mask, scores), ("softmax", scores, fine)])
            .is_empty()
    );
    assert_eq!(blamed(&[("mask", fine, mask), ("attention", mask, nan)]), ["attention"]);
    assert_eq!(
        blamed(&[("log", fine, scores), ("block", fine, scores), ("linear", scores, nan)]),
        ["log"]
    );
    assert_eq!(blamed(&[("bias", fine, scores), ("a", scores, fine), ("b", scores, nan)]), ["b"]);
    assert_eq!(blamed(&[("loss", fine, &[-INF])]), ["loss"]);
}

#[test]
fn arithmetic_makes_no_mask_and_takes_none() {
    let (fine, mask, scores): (&[f64], &[f64], &[f64]) = (&[1.0], &[0.0, -INF], &[2.0, -INF]);
    assert_eq!(blamed(&[("Conv2d", fine, scores), ("ReLU", scores, fine)]), ["Conv2d"]);
    assert_eq!(blamed(&[("NLLLoss", fine, mask)]), ["NLLLoss"]);
    assert_eq!(blamed(&[("Log", fine, scores), ("Linear", scores, scores)]), ["Log"]);
    assert!(blamed(&[("MaskedLinear", fine, scores), ("Dropout", scores, scores)]).is_empty());
}

#[test]
fn an_overflow_is_excused_while_a_smaller_scale_may_cure_it() {
    let excused = |steps: u64, scaling: &dyn Fn(u64) -> Scaling| {
        let mut overflows = Overflows::default();
        let excuses = |step: &u64| {
            let (tensors, scaling) = (vec![observed(&[INF])], Some(scaling(*step)));
            overflows.excuse(&Observation { tensors, scaling, ..Observation::default() }, *step)
        };
        (0..steps).take_while(excuses).count()
    };
    let usual = Scaling { scale: 65536.0, min_scale: 1.0, is_dynamic: true, is_loss_finite: true };
    let halved = |step: u64| Scaling { scale: usual.scale / f64::from(1 << step), ..usual };
    assert_eq!(excused(20, &halved), 16);
    assert_eq!(excused(20, &|step| Scaling { min_scale: 1024.0, ..halved(step) }), 6);
    assert_eq!(excused(200, &|_| usual), 100);
    assert_eq!(excused(20, &|_| Scaling { is_dynamic: false, ..usual }), 3);
    assert_eq!(excused(20, &|_| Scaling { is_loss_finite: false, ..usual }), 0);
}
