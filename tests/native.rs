//! A Rust program's whole use of the crate. It has a process to itself, as the crate's state is global.

use std::fs;
use std::path::Path;
use std::process::Command;

use dyn_prof::State;
use dyn_prof::mstx::{self, Domain};
use serde_json::Value;

const CHILD_DIR: &str = "NATIVE_TEST_DIR";

fn read(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).expect("a file")).expect("JSON")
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
    let child =
        Command::new(std::env::current_exe().unwrap()).env(CHILD_DIR, dir.path()).output().unwrap();
    assert!(child.status.success(), "{child:?}");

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
