//! Real traces from Holistic Trace Analysis, which are kept outside the repository.

use std::io::{self, Write};
use std::{collections::HashSet, fs, path::Path};

use dyn_prof_analysis::trace::{Additions, Codec};
use serde_json::{Map, Value, json};

use crate::support::{Output, finalize, finalize_with};

fn load(name: &str) -> Option<Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/traces");
    if !directory.is_dir() {
        // Written to the handle, since the test harness hides what a passing test prints.
        io::stderr().write_all(b"skipped: ../shared/traces is absent\n").unwrap();
        return None;
    }
    Some(fs::read(directory.join(name)).unwrap())
}

fn correlations(output: &Output, category: &str) -> HashSet<u64> {
    let events = output.events().iter().filter(|event| event["cat"] == category);
    events.map(|event| event["args"]["correlation"].as_u64().unwrap()).collect()
}

#[test]
fn finalizing_keeps_the_published_counts() {
    let Some(expected) = load("expected.json") else { return };
    for (name, expected) in serde_json::from_slice::<Map<String, Value>>(&expected).unwrap() {
        let output = finalize(&load(&name).unwrap());
        let ops = output.events().iter().filter(|event| event["cat"] == "cpu_op").count();
        assert_eq!(expected["ops"], ops, "{name}");
        assert_eq!(expected["kernels"], output.finalized.kernels, "{name}");
        assert_eq!(expected["steps"], json!(output.finalized.steps), "{name}");
        assert_eq!((output.finalized.repaired, output.finalized.dropped), (0, 0), "{name}");
    }
}

#[test]
fn a_cut_keeps_exactly_the_kernels_that_its_steps_launched() {
    let Some(raw) = load("two-ranks-1.json.gz") else { return };
    let whole = finalize(&raw);
    let limit = whole.finalized.bytes * 3 / 4;
    let cut = finalize_with(Some(&raw), &Additions::default(), Codec::Plain, limit).unwrap();
    assert_eq!(cut.finalized.steps, [551]);
    assert!((1..whole.finalized.kernels).contains(&cut.finalized.kernels));
    let launched = &correlations(&cut, "cuda_runtime") & &correlations(&whole, "kernel");
    assert_eq!(correlations(&cut, "kernel"), launched);
}
