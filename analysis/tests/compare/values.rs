//! When two values are the same.

use dyn_prof_analysis::compare::{Mode, Options, Report};
use dyn_prof_analysis::tensor::file::{self, Format};
use dyn_prof_analysis::tensor::{Dtype, Tensor};
use serde_json::{Value, json};

use crate::support::*;

const ONE: &str = "Module.one.Linear.forward.0";

fn giving(output: Value) -> Value {
    json!({ONE: call(sized(1.0), output)})
}

fn differ(a: Value, b: Value) -> bool {
    Runs::of(giving(a), giving(b)).compare().differences > 0
}

fn tolerating(tolerances: &[&str]) -> Options {
    let tolerances = tolerances.iter().map(|it| it.parse().unwrap()).collect();
    Options { tolerances, ..Options::default() }
}

#[test]
fn each_dtype_allows_its_own_rounding_at_any_scale() {
    let cases = [
        ("float64", 1e-12, 1e-7),
        ("float32", 1e-5, 1e-3),
        ("float16", 2e-3, 1e-2),
        ("bfloat16", 1.6e-2, 5e-2),
    ];
    for (dtype, noise, fault) in cases {
        for scale in [1e-4, 1e4] {
            let off = |by: f64| typed(dtype, sized(scale * (1.0 + by)));
            assert!(!differ(off(0.0), off(noise)) && differ(off(0.0), off(fault)), "{dtype}");
        }
    }
    assert!(differ(
        typed("int64", tensor(&[1e6, 5.0, 0.0])),
        typed("int64", tensor(&[1e6, 6.0, 0.0]))
    ));
    assert!(differ(sized(1e-20), sized(0.0)));
}

#[test]
fn a_mean_or_an_extreme_near_zero_is_judged_by_the_size_of_the_values() {
    assert!(!differ(tensor(&[1.0, -1.0, 1e-8]), tensor(&[1.0, -1.0, -1e-8])));
    assert!(!differ(tensor(&[1.0, 1e-8]), tensor(&[1.0, 0.0])));
    assert!(differ(tensor(&[1.0, -1.0, 0.1]), tensor(&[1.0, -1.0, -0.1])));

    let grads = |bias| json!({"Module.k.Linear.parameters_grad.0": {"weight": [sized(1.0)], "bias": [sized(bias)]}});
    assert_eq!(Runs::of(grads(1e-9), grads(-2e-9)).compare().differences, 0);
    assert_eq!(Runs::of(grads(1e-3), grads(1.05e-3)).compare().differences, 1);
}

#[test]
fn float32_inherits_the_noise_of_a_half_type_only_once_there_is_some() {
    let run = |half, full| json!({ONE: call(typed("bfloat16", sized(half)), sized(full))});
    assert_eq!(Runs::of(run(1.0, 1.0), run(1.004, 1.004)).compare().differences, 0);
    assert_eq!(Runs::of(run(1.0, 1.0), run(1.0, 1.004)).compare().differences, 1);
}

#[test]
fn tolerances_can_be_chosen() {
    let runs = Runs::of(giving(sized(1.0)), giving(sized(1.01)));
    let count = |options| runs.between("a", "b", &options).unwrap().differences;
    assert_eq!(count(tolerating(&["0.02"])), 0);
    assert_eq!(count(tolerating(&["bfloat16=0.02"])), 1);
    assert_eq!(count(tolerating(&["torch.float32=0.02", "0"])), 0);
    assert_eq!(count(Options { absolute_tolerance: Some(0.05), ..Options::default() }), 0);
}

#[test]
fn nan_equals_nan_but_hides_nothing() {
    let nan = |count, scale| {
        let figures = json!({"Max": "NaN", "Min": "NaN", "Mean": "NaN", "Norm": "NaN"});
        let counts = json!({"nan_count": count, "pos_inf_count": 0, "neg_inf_count": 0});
        with(with(with(sized(1.0), figures), counts), json!({"finite": sized(scale)}))
    };
    assert!(!differ(nan(1, 1.0), nan(1, 1.0)));
    assert!(differ(nan(1, 1.0), nan(2, 1.0)) && differ(nan(1, 1.0), nan(1, 2.0)));
    assert!(differ(sized(1.0), nan(1, 1.0)));
}

#[test]
fn forms_and_arguments_count_but_devices_and_precisions_do_not() {
    let scalar = |kind, value: Value| json!({"type": kind, "value": value});
    assert!(differ(sized(1.0), with(sized(1.0), json!({"shape": [3, 1]}))));
    assert!(!differ(sized(1.0), typed("float64", sized(1.0))));
    assert!(differ(sized(1.0), typed("int64", sized(1.0))));
    assert!(differ(sized(1.0), Value::Null) && differ(json!([sized(1.0)]), sized(1.0)));
    assert!(differ(scalar("int", 1.into()), scalar("int", 2.into())));
    assert!(differ(scalar("float", 1e-5.into()), scalar("float", 1e-6.into())));
    assert!(!differ(scalar("float", "NaN".into()), scalar("float", "NaN".into())));
    assert!(!differ(scalar("torch.device", "cpu".into()), scalar("torch.device", "cuda".into())));
}

#[test]
fn what_was_not_seen_is_never_called_equal() {
    let unseen = with(sized(1.0), json!({"Max": null, "Min": null, "Mean": null, "Norm": null}));
    let report = Runs::of(giving(sized(1.0)), giving(unseen.clone())).compare();
    assert_eq!(report.warnings, ["tensors left out, since a dump does not show their values: 1"]);
    let blind = json!({ONE: call(unseen.clone(), unseen)});
    let error = Runs::of(blind.clone(), blind).between("a", "b", &Options::default()).unwrap_err();
    assert!(error.starts_with("there are no values"));
}

#[test]
fn msprobes_ways_of_rounding_and_naming_are_no_differences() {
    let half = typed("float16", tensor(&[60000.0; 10]));
    let brain = typed("bfloat16", tensor(&[1.0, 2.0, 3.0]));
    let loss = with(tensor(&[-2.0]), json!({"shape": []}));
    let mine = json!({
        "Aten.addmm.0.forward": layer(1.0, 1.0, 1.0),
        ONE: {"output": [half, brain, loss]},
        "Module.Model.forward.0": layer(1.0, 1.0, 1.0),
        "Module.one.Linear.backward.0": backward(sized(1.0), sized(1.0)),
    });
    let theirs = |norm| {
        let output = [
            with(half.clone(), json!({"Norm": "Infinity"})),
            with(brain.clone(), json!({"Norm": norm})),
            with(loss.clone(), json!({"Norm": -2.0})),
        ];
        let data =
            json!({"Functional.linear.0.forward": layer(1.0, 1.0, 1.0), ONE: {"output": output}});
        msprobes(data).to_string().replace("\"Infinity\"", "Infinity")
    };
    for (norm, expected) in [(3.734375, 0), (3.921875, 1)] {
        let runs = Runs::new().dump("a/step0/rank0", ours(mine.clone()));
        let runs = runs.file("b/step0/proc77/dump.json", theirs(norm));
        let report = runs.between("a", "b", &tolerating(&["0"])).unwrap();
        assert_eq!(report.differences, expected);
        assert!(
            report.warnings[0].starts_with("entries left out")
                && report.warnings[0].ends_with(": 4")
        );
    }
}

#[test]
fn the_best_mode_is_used_and_sees_what_the_others_miss() {
    let mut runs = Runs::new();
    for (run, values, format) in
        [("a", [1_f32, 2.0], Format::Pt), ("b", [2.0, 1.0], Format::Safetensors)]
    {
        let bytes = values.map(f32::to_le_bytes).concat();
        let keys = json!({"md5": format!("{:08x}", crc32fast::hash(&bytes)), "data_name": "t"});
        let mut content = Vec::new();
        file::write(format, &Tensor { dtype: Dtype::F32, shape: vec![2], bytes }, &mut content)
            .unwrap();
        let dump = ours(json!({ONE: {"output": [with(tensor(&[1.0, 2.0]), keys)]}}));
        runs = runs.dump(run, dump).file(&format!("{run}/dump_tensor_data/t"), content);
    }
    let asked = |mode| Options { mode: Some(mode), ..Options::default() };
    let outcome = |report: Report| (report.mode.unwrap(), report.differences);
    assert_eq!(outcome(runs.compare()), (Mode::Tensors, 1));
    assert_eq!(
        outcome(runs.between("a", "b", &asked(Mode::Statistics)).unwrap()),
        (Mode::Statistics, 0)
    );
    assert_eq!(outcome(runs.between("a", "a", &asked(Mode::Tensors)).unwrap()), (Mode::Tensors, 0));

    let runs = runs.file("b/dump_tensor_data/t", "torn");
    let report = runs.compare();
    assert!(
        report.warnings[0].contains("it is damaged") && reason(&report).contains("the checksum")
    );
    assert_eq!(
        outcome(runs.between("a", "b", &tolerating(&["0.1"])).unwrap()),
        (Mode::Statistics, 0)
    );
    assert!(
        runs.between("a", "b", &asked(Mode::Tensors)).unwrap_err().contains("no tensors in common")
    );
}
