//! Finding, pairing and reading dumps.

use dyn_prof_analysis::compare::{Kind, Options};
use serde_json::{Value, json};

use crate::support::*;

const ONE: &str = "Module.one.Linear.forward.0";
const TWO: &str = "Module.two.Linear.forward.0";

fn model(weight: f64) -> Value {
    ours(json!({ONE: layer(1.0, weight, weight)}))
}

/// Equal dumps in each of `dirs`.
fn runs(dirs: &[&str]) -> Runs {
    dirs.iter().fold(Runs::new(), |runs, dir| runs.dump(dir, model(1.0)))
}

fn error(runs: &Runs) -> String {
    runs.between("a", "b", &Options::default()).unwrap_err()
}

#[test]
fn a_path_may_be_at_any_level_and_picks_its_part_of_the_other_side() {
    let places = ["step9/rank0", "step9/rank1-node-7", "step10/rank0", "step10/rank1"];
    let dirs = places.map(|it| [format!("a/captures/id/{it}"), format!("b/{it}")]).concat();
    let runs = runs(&dirs.iter().map(String::as_str).collect::<Vec<_>>());
    for (a, dumps) in [
        ("a", 4),
        ("a/captures/id", 4),
        ("a/captures/id/step9", 2),
        ("a/captures/id/step9/rank1-node-7", 1),
        ("a/captures/id/step10/rank0/dump.json", 1),
    ] {
        let report = runs.between(a, "b", &Options::default()).unwrap();
        assert_eq!((report.dumps, report.differences, report.warnings.len()), (dumps, 0, 0), "{a}");
    }
    let some = Options { steps: vec![10..=12], ranks: vec![1], ..Options::default() };
    assert_eq!(runs.between("a", "b", &some).unwrap().dumps, 1);
    let none = Options { ranks: vec![5], ..Options::default() };
    assert!(runs.between("a", "b", &none).unwrap_err().contains("has steps 9 to 10, ranks 0 to 1"));
}

#[test]
fn a_missing_step_or_rank_is_a_difference_but_is_named_last() {
    let runs = runs(&["a/step1/rank0", "a/step2/rank0", "b/step2/rank0", "b/step2/rank1"]);
    let report = runs.compare();
    assert_eq!((report.differences, reason(&report)), (2, "B has no dump of step 1, rank 0"));
    assert_eq!(named(&runs.dump("b/step2/rank0", model(2.0)).compare()), (ONE, Kind::Parameter));
}

#[test]
fn other_numbers_pair_in_order_if_they_are_as_many() {
    let runs = runs(&["a/step1/rank0", "a/step2/rank0", "b/step9/rank3"]);
    assert!(error(&runs).contains("(step 9, rank 3) cannot be paired"));
    let report = runs.dump("b/step10/rank3", model(2.0)).compare();
    assert_eq!((report.differences, place(&report)), (1, (Some(2), Some(0))));
    assert!(report.warnings[0].contains("paired in order"));
}

#[test]
fn a_step_and_rank_that_occurs_twice_lists_the_choices() {
    let runs = runs(&["a/x/step1/rank0", "a/y/step1/rank0", "b/step1/rank0"]);
    let [x, y] = ["a/x", "a/y"].map(|it| runs.path(it).canonicalize().unwrap());
    assert!(error(&runs).ends_with(&format!("choose one of {}, {}", x.display(), y.display())));
}

#[test]
fn what_is_no_dump_is_refused() {
    let deep = "[".repeat(100_000);
    for text in
        ["", "[]", "{}", r#"{"data": {"x": 1}}"#, r#"{"data": {"x": {"output": [Na"#, "\"\\", &deep]
    {
        assert!(
            error(&runs(&["a"]).file("b/dump.json", text)).contains("is not a dump"),
            "{text:.9}"
        );
    }
    assert!(error(&runs(&["a"]).dump("b", json!({"format": 2}))).contains("upgrade"));
    assert!(error(&runs(&["a"])).starts_with("cannot read"));
    assert!(error(&runs(&["a"]).file("b/notes", "")).starts_with("there is no dump.json"));
}

#[test]
fn both_forms_of_stacks_are_read_and_a_damaged_one_is_a_warning() {
    let stack_with = |text: String| {
        let report = runs(&["a"]).dump("b", model(2.0)).file("b/stack.json", text).compare();
        (report.first_difference.unwrap().stack, report.warnings.len())
    };
    let frames = vec!["inner".to_owned(), "outer".to_owned()];
    assert_eq!(stack_with(json!({"0": [[TWO, ONE], frames]}).to_string()), (frames.clone(), 0));
    assert_eq!(stack_with(json!({ONE: frames, TWO: null}).to_string()), (frames, 0));
    assert_eq!(stack_with("{".into()), (vec![], 1));
}

#[test]
fn a_killed_step_is_read_up_to_its_torn_line() {
    let lines = |weight| {
        let entry = json!({"name": ONE, "parent": "outer", "stack": 0, "entry": layer(1.0, weight, weight)});
        format!(
            "{{\"format\": 1}}\n{}\n{entry}\n{{\"name\": \"Mod",
            json!({"stack": 0, "frames": ["f"]})
        )
    };
    let whole = ours(json!({ONE: layer(1.0, 1.0, 1.0), TWO: layer(1.0, 1.0, 1.0)}));
    let runs = Runs::new().dump("a", whole).file("b/dump.partial.jsonl", lines(1.0));
    let report = runs.compare();
    assert_eq!(named(&report), (TWO, Kind::Unrecorded));
    assert!(report.warnings[0].ends_with("holds only a part of its step"));

    let runs = runs.file("b/dump.partial.jsonl", lines(2.0));
    let first = runs.compare().first_difference.unwrap();
    assert_eq!((first.stack, first.parent), (vec!["f".into()], Some("outer".into())));
    assert!(error(&runs.file("b/dump.partial.jsonl", lines(1.0) + "\n{}")).contains("line 4"));
}

#[test]
fn of_two_levels_only_what_both_record_is_compared() {
    let mix = ours(json!({"Aten.mm.0.forward": layer(1.0, 1.0, 1.0), ONE: layer(1.0, 1.0, 1.0)}));
    let report =
        Runs::new().dump("a", mix).dump("b", with(model(1.0), json!({"level": "L0"}))).compare();
    assert_eq!((report.differences, report.entries, report.warnings.len()), (0, 1, 1));
}

#[test]
fn a_dump_past_the_limit_is_refused_unread() {
    let runs = runs(&["a", "b"]);
    let file = std::fs::File::create(runs.path("b/stack.json")).unwrap();
    file.set_len(5 << 30).unwrap();
    assert!(error(&runs).contains("5120 MiB of JSON, and the limit is 4096 MiB"));
}
