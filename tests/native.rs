//! A Rust program's whole use of the crate. It has a process to itself, as the crate's state is global.

use std::fs;
use std::path::Path;
use std::process::Command;

use dyn_prof::State;
use dyn_prof::mstx::{self, Domain};
use dyn_prof_analysis::explain::{Selection, Timeline, explain};
use dyn_prof_analysis::finding::Kind;
use dyn_prof_analysis::history::History;
use dyn_prof_monitor::control::ControlDir;
use dyn_prof_monitor::history::HostFiles;
use serde_json::Value;

const CHILD_DIR: &str = "NATIVE_TEST_DIR";

fn read(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).expect("a file")).expect("JSON")
}

/// Runs `test` alone in a new process, where it finds [`CHILD_DIR`] and is the job.
fn run_as_job(test: &str, dir: &Path) {
    let mut command = Command::new(std::env::current_exe().expect("a path"));
    let child = command.args(["--exact", test]).env(CHILD_DIR, dir).output().expect("a process");
    assert!(child.status.success(), "{child:?}");
}

/// The job. It never calls `shutdown`, so it is exit that ends its capture.
fn train(dir: &Path) {
    #[cfg(feature = "tracing")]
    {
        use tracing_subscriber::layer::SubscriberExt;
        let subscriber = tracing_subscriber::registry().with(mstx::TracingLayer::default());
        tracing::subscriber::set_global_default(subscriber).expect("the first subscriber");
    }
    assert!(dyn_prof::init(dir));
    dyn_prof::set_step(10);
    assert_eq!(dyn_prof::status().status, State::Ready);
    for step in 10..14 {
        mstx::mark(&format!("iteration {step}"));
        let handed_over = Domain::new("io").range("load");
        let worker =
            std::thread::spawn(|| tracing::info_span!("span").in_scope(|| drop(handed_over)));
        worker.join().expect("no panic");
        dyn_prof::step();
    }
    assert_eq!(dyn_prof::status().status, State::Running);
}

#[test]
fn markers_and_spans_of_all_threads_are_saved_at_exit() {
    if let Some(dir) = std::env::var_os(CHILD_DIR) {
        return train(dir.as_ref());
    }
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("profiler_config.json"), r#"{"start_step": 12, "active": 9}"#)
        .unwrap();
    run_as_job("markers_and_spans_of_all_threads_are_saved_at_exit", dir.path());

    let capture =
        fs::read_dir(dir.path().join("captures")).unwrap().next().unwrap().unwrap().path();
    let receipt = read(capture.join("rank0.receipt.json"));
    assert_eq!((&receipt["outcome"], &receipt["first_step"]), (&"truncated".into(), &12.into()));
    let trace = read(receipt["files"][0].as_str().unwrap());
    let count = |name: &str| {
        trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == name).count()
    };
    assert_eq!(
        ["iteration 11", "iteration 12", "ProfilerStep#13", "step 13", "load"].map(count),
        [0, 1, 1, 1, 2]
    );
    assert_eq!(count("span"), if cfg!(feature = "tracing") { 2 } else { 0 });
}

/// A job whose loss halves in steps 10 to 13, and is NaN in the two after those.
fn diverge(dir: &Path) {
    dyn_prof::log("before init", 1.0);
    assert!(dyn_prof::init(dir));
    dyn_prof::set_step(10);
    for loss in [8.0, 4.0, 2.0, 1.0, f64::NAN, f64::NAN] {
        dyn_prof::log("loss", loss);
        dyn_prof::step();
    }
}

#[test]
fn the_history_has_each_step_and_logged_number_and_explains_a_nan() {
    if let Some(dir) = std::env::var_os(CHILD_DIR) {
        return diverge(dir.as_ref());
    }
    let dir = tempfile::tempdir().unwrap();
    run_as_job("the_history_has_each_step_and_logged_number_and_explains_a_nan", dir.path());

    let control = ControlDir::make_named(dir.path()).unwrap();
    let mut history = History::default();
    let faults = HostFiles::own(&control).unwrap().unwrap().read_into(&mut history);
    assert!(faults.is_empty(), "{faults:?}");
    let [process] = &history.processes[..] else { panic!("{history:?}") };
    assert!(process.identity.has_left);
    let steps = process.spans.iter().flat_map(|it| it.step_times()).map(|it| it.0);
    assert_eq!(Vec::from_iter(steps), [10, 11, 12, 13, 14, 15]);
    let numbers = process.spans.iter().flat_map(|it| &it.numbers);
    let numbers =
        numbers.map(|it| format!("{} {} {}", it.step, history.symbols.text(it.name), it.value));
    assert_eq!(
        Vec::from_iter(numbers),
        ["10 loss 8", "11 loss 4", "12 loss 2", "13 loss 1", "14 loss NaN", "15 loss NaN"]
    );

    let findings = explain(&Timeline::all_in(history), &Selection::default(), "").findings;
    // A loaded machine can add a slow step.
    let others = findings.iter().filter(|it| it.kind != Kind::SlowStep);
    assert_eq!(Vec::from_iter(others.map(|it| (it.kind, it.first_step))), [(Kind::Nan, Some(14))]);
}
