use dyn_prof_analysis::conditions::{Observation, ObservedTensor};
use dyn_prof_analysis::tensor::Stats;
use serde_json::{Value, json};

use super::*;
use crate::request::{parse_rules, parse_watchpoints};

fn judge_of(watchpoint: Value) -> Judge {
    let mut judge = Judge::default();
    judge.add(parse_watchpoints(watchpoint).unwrap()).unwrap();
    judge
}

/// The output of `module`: one element, which is zero or not.
fn output(module: &str, is_zero: bool) -> Observation {
    let stats = Some(Stats { count: 1, zero_count: is_zero.into(), ..Stats::default() });
    Observation {
        moment: Moment::Output,
        module: module.to_owned(),
        entry: format!("Module.{module}.Linear.forward.0"),
        tensors: vec![ObservedTensor {
            name: format!("{module}.output.0"),
            stats,
            ..ObservedTensor::default()
        }],
        ..Observation::default()
    }
}

fn run(judge: &mut Judge, steps: u64, modules: usize, is_zero: impl Fn(u64) -> bool) -> Vec<Hit> {
    let mut hits = Vec::new();
    for step in 0..steps {
        judge.begin_step(step);
        for module in 0..modules {
            let new_hits = judge.look(&output(&format!("m{module}"), is_zero(step)));
            hits.extend(new_hits.into_iter().map(|it| it.hit));
        }
        judge.end_step();
    }
    hits
}

#[test]
fn a_lasting_condition_acts_once_and_is_recorded_ever_more_rarely() {
    let mut judge = judge_of(json!({"condition": "tensor_all_zero", "on_hit": "pause"}));
    let hits = run(&mut judge, 2000, 1, |step| step >= 5);
    let seen: Vec<_> = hits.iter().map(|hit| (hit.step, hit.times, hit.action)).collect();
    let log = Action::Log;
    assert_eq!(seen, [(5, 1, Action::Pause), (14, 10, log), (104, 100, log), (1004, 1000, log)]);
}

#[test]
fn finite_tensors_are_ignored_only_while_they_can_tell_nothing() {
    let ignores = |watchpoint, masked| {
        let mut judge = judge_of(watchpoint);
        judge.begin_step(0);
        assert!(!judge.ignores_finite(Moment::Output), "nothing has matched yet");
        let mut observation = output("m", false);
        observation.entry = "Module.m.Attention.forward.0".to_owned();
        observation.tensors[0].stats =
            Some(Stats { count: 2, neg_inf_count: masked, ..Stats::default() });
        judge.look(&observation);
        judge.ignores_finite(Moment::Output)
    };
    assert!(ignores(json!({"condition": "tensor_overflow"}), 0));
    assert!(!ignores(json!({"condition": "tensor_overflow"}), 1));
    assert!(!ignores(json!({"condition": "tensor_overflow", "match": "m"}), 0));
    assert!(!ignores(json!({"condition": "tensor_all_zero"}), 0));
}

#[test]
fn a_broken_gradient_stops_the_job_before_its_backward_pass_ends() {
    let acts_at_once = |on_hit, pattern, moment, name: &str| {
        let mut judge =
            judge_of(json!({"condition": "tensor_overflow", "on_hit": on_hit, "match": pattern}));
        let stats = Some(Stats { count: 2, neg_inf_count: 1, zero_count: 1, ..Stats::default() });
        let broken =
            vec![ObservedTensor { name: name.to_owned(), stats, ..ObservedTensor::default() }];
        let observation =
            Observation { moment, tensors: broken.clone(), inputs: broken, ..output("m", false) };
        judge.begin_step(0);
        !judge.look(&observation).is_empty()
    };
    for (moment, name) in [
        (Moment::ReceivedGradient, "m.grad_output.0"),
        (Moment::PassedGradient, "m.grad_input.0"),
        (Moment::Gradient, "m.weight.grad"),
    ] {
        assert!(acts_at_once("pause", "m", moment, name), "{name}");
        assert!(acts_at_once("terminate", "Linear", moment, name), "{name}");
        assert!(!acts_at_once("pause", "other", moment, name), "{name}");
        assert!(!acts_at_once("log", "m", moment, name), "a parent may yet be the origin");
    }
}

#[test]
fn a_condition_that_comes_and_goes_on_many_tensors_is_bounded() {
    let mut judge = judge_of(json!({"condition": "tensor_all_zero", "on_hit": "dump"}));
    let hits = run(&mut judge, 100, 300, |step| step % 2 == 0);
    assert_eq!((hits.len(), hits.iter().filter(|it| it.action == Action::Dump).count()), (1000, 3));
    let [left_out] = &judge.left_out()[..] else { panic!() };
    assert_eq!((left_out.count, left_out.last_step), (50 * 300 - 1000, 98));
    judge.remove(std::slice::from_ref(&left_out.watchpoint));
    assert_eq!(judge.left_out(), std::slice::from_ref(left_out));
}

#[test]
fn it_keeps_to_its_steps_and_names_and_says_when_those_match_nothing() {
    let mut judge = judge_of(json!({"condition": "tensor_all_zero", "every": 4, "match": "m1"}));
    let hits = run(&mut judge, 9, 12, |step| step > 0);
    assert_eq!(
        hits.iter().map(|it| (it.step, &*it.name)).collect::<Vec<_>>(),
        [(4, "m1.output.0")]
    );
    assert_eq!((judge.statuses()[0].steps, judge.fresh_warnings().len()), (3, 0));

    let mut judge = judge_of(json!({"condition": "tensor_all_zero", "match": "typo"}));
    run(&mut judge, 3, 2, |_| true);
    assert!(matches!(&judge.fresh_warnings()[..], [it] if it.contains("matched nothing")));
}

#[test]
fn a_condition_on_tensors_takes_in_only_the_parameters_that_are_named() {
    let chooses = |pattern: &str, moment, name: &str| {
        let mut judge = judge_of(json!({"condition": "tensor_all_zero", "match": pattern}));
        judge.begin_step(0);
        judge.need(moment, "Module.fc.Linear.forward.0", name).is_some()
    };
    assert!(chooses("Linear", Moment::Output, "fc.output.0"));
    assert!(chooses("fc.weight", Moment::Weight, "fc.weight"));
    assert!(chooses("grad", Moment::Gradient, "fc.weight.grad"));
    assert!(!chooses("fc", Moment::Weight, "fc.weight"));
    assert!(!chooses("fc.weight", Moment::Gradient, "fc.weight.grad"));
}

#[test]
fn rules_replace_only_rules_and_a_removed_one_stays_away_until_they_change() {
    let rules = |text: &str| parse_rules(text.as_bytes()).unwrap().watchpoints;
    let names = |judge: &Judge| -> Vec<_> {
        judge.statuses().iter().map(|it| it.watchpoint.condition.name()).collect()
    };
    let mut judge = judge_of(json!({"condition": "tensor_overflow"}));
    let first = rules(
        "{'Watchpoints': [{'condition': 'Weight Overflow'}, {condition: 'weight_not_changed', params: {'equal nan': True}}]}",
    );
    judge.set_rules(first.clone());
    judge.remove(&[first[0].id()]);
    judge.set_rules(first);
    assert_eq!(names(&judge), ["tensor_overflow", "weight_not_changed"]);
    judge.set_rules(rules(r#"{"watchpoints": ["recommended"]}"#));
    assert_eq!(names(&judge).len(), 8);
}

#[test]
fn a_watchpoint_survives_its_journey_to_a_rank() {
    for watchpoint in parse_watchpoints("recommended".into()).unwrap() {
        let sent = serde_json::to_string(&watchpoint).unwrap();
        assert_eq!(serde_json::from_str::<Watchpoint>(&sent).unwrap(), watchpoint);
    }
}
