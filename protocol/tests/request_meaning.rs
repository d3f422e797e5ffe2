//! What keys and values mean, which are refused, and which get a warning.

use dyn_prof_protocol::request::{
    MAX_STEP, ParsedRequest, Request, RequestError, Start, TEMPLATE, parse, parse_with,
};
use serde_json::{Value, json};

fn read(file: &Value) -> Result<ParsedRequest, RequestError> {
    parse(file.to_string().as_bytes())
}

fn overlay(base: Option<&str>, flags: Value) -> Result<ParsedRequest, RequestError> {
    let Value::Object(flags) = flags else { panic!("flags are an object") };
    parse_with(base.map(str::as_bytes), flags)
}

#[test]
fn the_template_is_strict_json_that_asks_for_nothing() {
    serde_json::from_str::<Value>(TEMPLATE).unwrap();
    let idle = ParsedRequest { request: Request::default(), warnings: vec![] };
    assert_eq!(parse(TEMPLATE.as_bytes()), Ok(idle));
}

#[test]
fn loose_spellings_mean_the_plain_ones() {
    let cases = [
        (json!({" Start Step ": " 8 "}), json!({"start_step": 8})),
        (json!({"startStep": -1.0, "START-STEP": -1.0}), json!({"start_step": -1})),
        (json!({"start_step": MAX_STEP}), json!({"start_step": MAX_STEP})),
        (json!({"active": "4.0", "warmup": 1e1}), json!({"active": 4, "warmup": 10})),
        (json!({"with_stack": "True", "analyse": 1}), json!({"with_stack": true, "analyse": true})),
        (json!({"with_stack": "off", "analyse": "0", "profile_memory": null}), json!({})),
        (json!({"rank_list": "5, 2,5"}), json!({"rank_list": [2, 5]})),
        (json!({"ｅｘｐｏｒｔ": "Ｐｌａｉｎ"}), json!({"export": "plain"})),
        (json!({"rank_list": 3}), json!({"rank_list": [3]})),
        (json!({"activities": "cuda,Cpu,CUDA"}), json!({"activities": ["CUDA", "CPU"]})),
        (json!({"activities": [], "limits": null, "compression": null}), json!({})),
        (json!({"task": "Profile", "export": "PLAIN"}), json!({"export": "plain"})),
        (json!({"Limits": {"Max Seconds": "1.5"}}), json!({"limits": {"max_seconds": 1.5}})),
        (json!({"Metadata": {"Run Id": "7"}}), json!({"metadata": {"Run Id": "7"}})),
        (
            json!({"experimental_config": {"Export Type": "DB", "aic_metrics": "ACL_AICORE_L2_CACHE"}}),
            json!({"experimental_config": {"export_type": ["db"], "aic_metrics": "L2Cache"}}),
        ),
    ];
    for (loose, plain) in cases {
        let meant: Request = serde_json::from_value(plain).unwrap();
        assert_eq!(read(&loose).unwrap().request, meant, "{loose}");
    }
}

#[test]
fn a_bad_value_is_refused_by_its_key_even_when_off() {
    let cases = [
        (json!({"start_step": -2}), "start_step", "-1 for now"),
        (json!({"start_step": null}), "start_step", "found null"),
        (json!({"start_step": MAX_STEP + 1}), "start_step", "up to"),
        (json!({"warmup": -1}), "warmup", "from 0"),
        (json!({"warmup": u64::MAX}), "warmup", "from 0"),
        (json!({"warmup": "1,000"}), "warmup", "whole number"),
        (json!({"active": 0}), "active", "from 1"),
        (json!({"active": 1.5}), "active", "whole number"),
        (json!({"active": true}), "active", "whole number"),
        (json!({"active": 2, "Active": 3}), "active", "two values"),
        (json!({"duration_ms": 0}), "duration_ms", "from 1"),
        (json!({"with_flops": 2}), "with_flops", "true or false"),
        (json!({"with_flops": ""}), "with_flops", "true or false"),
        (json!({"is_rank": true}), "rank_list", "is_rank"),
        (json!({"rank_list": [0, -1]}), "rank_list", "found -1"),
        (json!({"activities": ["CPU", "TPU"]}), "activities", "CUDA"),
        (json!({"prof_dir": "s3://bucket"}), "prof_dir", "URL"),
        (json!({"rank_list": "3-1"}), "rank_list", "rising ranges"),
        (json!({"rank_list": "0-4000000000"}), "rank_list", "more than"),
        (json!({"prof_dir": " "}), "prof_dir", "a path"),
        (json!({"prof_dir": "C:\traces"}), "prof_dir", "control characters"),
        (json!({"metadata": "run 7"}), "metadata", "an object"),
        (json!({"compression": "xz"}), "compression", "gzip"),
        (json!({"task": "dump", "dump": {"level": "L2"}}), "dump.level", "L2 dumps Ascend"),
        (json!({"dump": {"steps": ["5-3"]}}), "dump.steps", "rising ranges"),
        (json!({"dump": {"scope": ["a", "b", "c"]}}), "dump.scope", "first and the last"),
        (json!({"task": "nan_check"}), "task", "nan_check"),
        (json!({"task": "tensor", "level": "L2"}), "level", "L2 dumps Ascend"),
        (json!({"task": "tensor", "tensor": {"slice": [1]}}), "tensor.slice", "remove it"),
        (json!({"crosscheck": {"sample": 10}}), "crosscheck.sample", "up to 1"),
        (json!({"crosscheck": {"dump_mode": "list"}}), "crosscheck.dump_list", "both or neither"),
        (json!({"task": "trace"}), "task", "profile"),
        (json!({"format": 2, "active": []}), "format", "upgrade"),
        (json!({"format": 0}), "format", "write 1"),
        (json!({"activities": 0, "Stop Step": 9}), "stop_step", "active"),
        (json!({"limits": {"max_disk_mb": 0}}), "limits.max_disk_mb", "above 0"),
        (json!({"limits": {"max_seconds": "inf"}}), "limits.max_seconds", "finite"),
        (
            json!({"experimental_config": {"profiler_level": "Level9"}}),
            "experimental_config.profiler_level",
            "Level2",
        ),
        (
            json!({"experimental_config": {"mstx_domain_include": [1]}}),
            "experimental_config.mstx_domain_include",
            "text",
        ),
    ];
    for (file, key, remedy) in cases {
        let error = read(&file).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{key}: ")) && error.contains(remedy), "{error}");
    }
}

#[test]
fn a_likely_mistake_gets_one_warning() {
    let cases = [
        (json!({"active": 3}), "start_step: missing"),
        (json!({"start_step": 1, "rank_list": [1]}), "set is_rank to true"),
        (json!({"start_step": 1, "prof_dir": " /data"}), "a space"),
        (json!({"start_step": 1, "analyze": true}), "is analyse"),
        (json!({"start_step": 1, "ranks": [1]}), "is rank_list"),
        (json!({"start_step": 1, "duration": 5}), "is duration_ms"),
        (json!({"start_step": 1, "max_seconds": 5}), "is limits.max_seconds"),
        (json!({"start_step": 1, "limits": {"max_disk": 5}}), "is limits.max_disk_mb"),
        (json!({"start_step": 1, "experimental_config": {"with_stack": true}}), "is with_stack"),
    ];
    for (file, advice) in cases {
        let warnings = read(&file).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(advice)), "{warnings:?}");
    }
}

#[test]
fn messages_are_few_short_and_printable() {
    let noise = "\u{1B}[2J\n\u{202E}".repeat(50);
    let keys = (0..500).map(|n| (format!("{n}{noise}"), Value::Null));
    let mut messages = read(&Value::Object(keys.collect())).unwrap().warnings;
    assert_eq!(messages[16..], ["and 485 more like these"]);
    messages.push(read(&json!({"active": noise})).unwrap_err().to_string());
    for message in messages {
        assert!(message.len() < 250, "{message}");
        assert!(message.chars().all(|c| matches!(c, ' '..='~')), "{message}");
    }
}

#[test]
fn an_include_list_decides_alone_which_domains_are_recorded() {
    let cases = [
        (json!([]), json!([]), [true, true, true], 0),
        (json!(["io"]), json!(null), [true, false, false], 0),
        (json!([]), json!("io, net"), [false, false, true], 0),
        (json!(["io"]), json!(["io", "net"]), [true, false, false], 1),
    ];
    for (include, exclude, recorded, warnings) in cases {
        let filters = json!({"mstx_domain_include": include, "mstx_domain_exclude": exclude});
        let parsed = read(&json!({"start_step": -1, "experimental_config": filters})).unwrap();
        assert_eq!(["io", "net", "IO"].map(|name| parsed.request.records_domain(name)), recorded);
        assert_eq!(parsed.warnings.len(), warnings);
    }
}

#[test]
fn only_changed_options_are_npu_only() {
    let file = json!({"experimental_config": {
        "profiler_level": "level0", "export_type": "text", "sys_io": null, "host_sys": [],
        "mstx_domain_exclude": ["io"], "gc_detect_threshold": 0, "data_simplification": false,
    }});
    let options = read(&file).unwrap().request.npu_only_options();
    assert_eq!(options, ["gc_detect_threshold", "data_simplification"]);
}

#[test]
fn flags_win_over_the_file_and_objects_merge() {
    let base = "{'Start Step': 9, 'active': 0, 'warmup': 2, 'metadata': {'Run': 1, 'lr': 2},
                 'LIMITS': {'Max-Seconds': 5, 'max_disk_mb': 6}}";
    let flags = json!({
        "start_step": -1, "active": 4, "metadata": {"run": 3, "lr": 4}, "limits": {"max_seconds": 7},
    });
    let request = overlay(Some(base), flags).unwrap().request;
    assert_eq!((request.start_step, request.warmup, request.active), (Start::Soon, 2, 4));
    assert_eq!((request.limits.max_seconds, request.limits.max_disk_mb), (7.0, 6.0));
    assert_eq!(json!(request.metadata), json!({"Run": 1, "run": 3, "lr": 4}));
}

#[test]
fn flags_are_checked_together_with_the_file() {
    let flags = json!({"is_rank": true});
    assert!(overlay(Some("{'rank_list': [1]}"), flags.clone()).is_ok());
    assert!(overlay(None, flags).unwrap_err().to_string().starts_with("rank_list"));

    let nested = |levels| (1..levels).fold(json!({}), |inner, _| json!({"metadata": inner}));
    assert!(overlay(None, nested(64)).is_ok());
    assert!(overlay(None, nested(65)).unwrap_err().to_string().contains("64 levels"));
}

#[test]
fn ranks_may_be_ranges() {
    for ranks in [json!("0-3"), json!("3, 0 – 2"), json!(["0-1", 2, "3"])] {
        let text = json!({"start_step": -1, "is_rank": true, "rank_list": ranks}).to_string();
        assert_eq!(parse(text.as_bytes()).unwrap().request.rank_list, [0, 1, 2, 3], "{text}");
    }
}

#[test]
fn a_key_that_is_near_no_other_gets_no_hint() {
    let parsed = parse(br#"{"start_step": -1, "author": "me"}"#).unwrap();
    assert_eq!(parsed.warnings, [r#""author": unknown key, ignored"#]);
}
