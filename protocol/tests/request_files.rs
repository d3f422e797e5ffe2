//! The files that ship with the project, and the reference files beside a checkout.

use std::fs;
use std::path::{Path, PathBuf};

use dyn_prof_protocol::request::{Start, parse, schema};
use serde_json::{Value, json};

fn from_root(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Whether `whole` has every key of `part`, with its value.
fn holds(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(part) => part.iter().all(|(key, value)| holds(&whole[key], value)),
        Value::Number(number) => whole.as_f64() == number.as_f64(),
        _ => whole == part,
    }
}

#[test]
fn each_example_is_strict_json_and_means_what_it_says() {
    let entries = fs::read_dir(from_root("config_examples")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let examples: Vec<_> = paths.filter(|path| path.extension() == Some("json".as_ref())).collect();
    assert!(!examples.is_empty());
    let manual = fs::read_to_string(from_root("docs/reference/configuration.md")).unwrap();

    for path in examples {
        let name = path.file_name().unwrap().to_str().unwrap();
        let bytes = fs::read(&path).unwrap();
        let mut written: Value = serde_json::from_slice(&bytes).unwrap();
        let link = written.as_object_mut().unwrap().remove("$schema").unwrap();
        let parsed = parse(&bytes).unwrap();
        assert!(parsed.warnings.is_empty(), "{name}: {:?}", parsed.warnings);
        assert!(holds(&json!(parsed.request), &written), "{name}");
        assert!(path.with_file_name(link.as_str().unwrap()).is_file(), "{name}: no schema");
        assert!(manual.contains(name), "{name} is missing from the manual");
    }
}

#[test]
fn the_committed_schema_is_current() {
    let path = from_root("config_examples/schema/profiler_config.schema.json");
    let current = format!("{:#}\n", schema());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, &current).unwrap();
    }
    let committed = fs::read_to_string(&path).unwrap();
    assert!(committed == current, "the schema is stale; run this test with UPDATE_SCHEMA=1");
}

#[test]
fn the_reference_files_read_as_expected() {
    let folder = from_root("../shared/configs");
    if !folder.is_dir() {
        // Written to the handle, since the test harness hides what a passing test prints.
        let notice = b"skipped: ../shared/configs is absent\n";
        return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    }
    let cases: Value =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();

    for (name, expected) in cases.as_object().unwrap().iter().filter(|(_, case)| case.is_object()) {
        let result = parse(&fs::read(folder.join(name)).unwrap());
        if let Some(named) = expected["error_names"].as_str() {
            let error = result.unwrap_err().to_string();
            assert!(error.contains(named), "{name}: {error}");
            continue;
        }
        let parsed = result.unwrap();
        let warnings = parsed.warnings.join("\n");
        match expected["warning_names"].as_str() {
            Some(named) => assert!(warnings.contains(named), "{name}: {warnings}"),
            None => assert_eq!(warnings, "", "{name}"),
        }
        let mut request = json!(parsed.request);
        request["ranks"] = json!(parsed.request.ranks());
        let shown = if parsed.request.start_step == Start::Off { Value::Null } else { request };
        assert!(holds(&shown, &expected["request"]), "{name}: {shown}");
    }
}
