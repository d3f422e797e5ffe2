//! A job may run for longer than a release lasts, so a newer command must understand its files.

use std::path::Path;

use dyn_prof_protocol::message::Message;
use dyn_prof_protocol::status::{HostStatus, OtherHosts};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The only file in `folder` of the samples that 959e018 made.
fn sample(folder: &str) -> Value {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats/samples/959e018");
    let file = samples.join(folder).read_dir().expect("a folder").flatten().next().expect("a file");
    serde_json::from_slice(&std::fs::read(file.path()).expect("its bytes")).expect("JSON")
}

fn rewritten<T: Serialize + DeserializeOwned>(file: &Value) -> Value {
    json!(T::deserialize(file).expect("it opens"))
}

#[test]
fn a_status_keeps_its_pause_state() {
    let mut status = sample("killed/status");
    status["ranks"][0]["restraint"]["is_bound"] = true.into();
    assert_eq!(rewritten::<HostStatus>(&status)["ranks"][0]["restraint"]["is_bound"], true);

    let others = json!({"format": 1, "hosts": [], "is_sealed": true, "strangers": []});
    assert_eq!(rewritten::<OtherHosts>(&others), others);
}

#[test]
fn a_query_is_written_as_a_released_job_reads_it() {
    let message = sample("torch/inbox");
    assert_eq!(rewritten::<Message>(&message), message);
}
