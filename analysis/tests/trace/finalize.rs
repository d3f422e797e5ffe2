//! What finalizing adds to a trace, and when it fails.

use std::{fs::File, io::ErrorKind};

use dyn_prof_analysis::trace::{self, Additions, Codec, Span, TraceError};
use serde_json::{Value, json};

use crate::support::{CODECS, Layout, Output, compress, finalize, finalize_with, raw_trace};

const START_NS: u64 = 1_700_000_005_000_000_123;

fn additions(metadata: Value) -> Additions {
    let range = Span {
        name: "ProfilerStep#12".to_owned(),
        category: "user_annotation",
        thread: 8,
        start_ns: START_NS,
        duration_ns: Some(2001),
        ..Span::default()
    };
    let args = serde_json::from_value(json!({"domain": "io"})).unwrap();
    let mark = Span { name: "a \"mark\"\n".to_owned(), duration_ns: None, args, ..range.clone() };
    Additions {
        pid: 7,
        rank: 3,
        world_size: Some(4),
        metadata: serde_json::from_value(metadata).unwrap(),
        spans: vec![range, mark],
        thread_names: vec![(8, "main".to_owned())],
    }
}

fn finalize_adding(raw: &str, metadata: Value) -> Output {
    finalize_with(Some(raw.as_bytes()), &additions(metadata), Codec::Plain, u64::MAX).unwrap()
}

#[test]
fn the_additions_alone_make_a_trace() {
    let output = finalize_with(None, &additions(json!({})), Codec::Plain, u64::MAX).unwrap();
    let expected = json!({
        "format": 1,
        "distributedInfo": {"rank": 3, "world_size": 4},
        "baseTimeNanoseconds": 1_700_000_005_000_000_000_u64,
        "metadata": {},
        "traceName": "rank3.pt.trace.json",
        "traceEvents": [
            {"ph": "M", "name": "thread_name", "pid": 7, "tid": 8, "ts": 0,
             "args": {"name": "main"}},
            {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#12", "pid": 7, "tid": 8,
             "ts": 0.123, "dur": 2.001, "args": {}},
            {"ph": "i", "cat": "user_annotation", "name": "a \"mark\"\n", "pid": 7, "tid": 8,
             "ts": 0.123, "s": "t", "args": {"domain": "io"}},
        ],
    });
    assert_eq!(output.json, expected);
    assert_eq!(output.finalized.steps, [12]);
}

#[test]
fn spans_are_timed_from_the_raw_traces_base_wherever_it_stands() {
    for (raw, start) in [
        (r#"{"baseTimeNanoseconds": 1700000000000000000, "traceEvents": []}"#, "5000000.123"),
        (r#"{"traceEvents": [], "baseTimeNanoseconds": 1700000000000000000}"#, "5000000.123"),
        (r#"{"traceEvents": []}"#, "1700000005000000.123"),
        ("[]", "1700000005000000.123"),
    ] {
        let output = finalize_adding(raw, json!({}));
        assert!(output.text.contains(&format!(r#""ts": {start},"#)), "{}", output.text);
    }
}

#[test]
fn the_rank_is_merged_in_and_is_the_first_that_a_search_finds() {
    let raw = r#"{"a": {"rank": 9}, "traceEvents": [],
                  "distributedInfo": {"groups": [{"rank": 8}], "rank": 0, "backend": "gloo"}}"#;
    let output = finalize_adding(raw, json!({"rank": 7}));
    assert_eq!(
        output.json["distributedInfo"],
        json!({"rank": 3, "world_size": 4, "backend": "gloo", "groups": [{"rank": 8}]})
    );
    let (before, after) = output.text.split_once(r#""rank":"#).unwrap();
    assert!(after.starts_with(" 3,") && !before.contains("traceEvents"), "{}", output.text);
}

#[test]
fn metadata_never_displaces_or_repeats_a_member() {
    let raw = r#"{"format": "theirs", "host": "a", "host": "b", "metadata": {"theirs": 1},
                  "traceEvents": "a user's key", "traceEvents": []}"#;
    let mut metadata = json!({"run": "\"\\", "host": 1, "format": 1, "metadata": 1, "traceName": 1,
                              "traceEvents": 1, "distributedInfo": 1, "baseTimeNanoseconds": 1});
    let output = finalize_adding(raw, metadata.clone());
    metadata["theirs"] = json!(1);
    assert_eq!(output.json["metadata"], metadata);
    assert_eq!(output.json["run"], "\"\\");
    assert_eq!((&output.json["host"], &output.json["format"]), (&json!("b"), &json!("theirs")));
    assert_eq!(output.json.get("baseTimeNanoseconds"), None);
    let written_keys = output.text.lines().filter(|line| line.starts_with("  \"")).count();
    assert_eq!(written_keys, output.json.as_object().unwrap().len());
}

#[test]
fn the_scratch_path_is_gone() {
    assert!(!finalize(&raw_trace("", &[])).text.contains("scratch"));
}

#[test]
fn codecs_change_nothing_but_the_bytes() {
    let layout = Layout::Torch2_16;
    let raw = layout.surround(&layout.event(b"a\"b", b""));
    for from in CODECS {
        for to in CODECS {
            let output =
                finalize_with(Some(&compress(&raw, from)), &Additions::default(), to, 9999);
            assert_eq!(output.unwrap().text, finalize(&raw).text);
        }
    }
}

#[test]
fn a_raw_trace_that_is_cut_short_is_refused() {
    let result =
        finalize_with(Some(br#"{"traceEvents": ["#), &Additions::default(), Codec::Plain, 999);
    assert!(matches!(result, Err(TraceError::CutShort)));
}

#[test]
fn a_full_disk_is_reported_as_such() {
    for codec in CODECS {
        let mut full = File::options().write(true).open("/dev/full").unwrap();
        match trace::finalize(None, &additions(json!({})), codec, u64::MAX, &mut full) {
            Err(TraceError::Write(error)) => assert_eq!(error.kind(), ErrorKind::StorageFull),
            other => panic!("{codec:?}: {other:?}"),
        }
    }
}
