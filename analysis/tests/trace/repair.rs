//! Each way in which a raw trace fails to be JSON.

use serde_json::json;

use crate::support::{LAYOUTS, Layout, finalize, raw_trace};

#[test]
fn a_broken_name_keeps_its_text_and_its_event() {
    let names: &[(&[u8], &str)] = &[
        (br#"say "hi""#, r#"say "hi""#),
        (br#"odd " quote"#, r#"odd " quote"#),
        (br#"<{"device": "cpu", "n": 1}>(3): f"#, r#"<{"device": "cpu", "n": 1}>(3): f"#),
        (br#"a", "pid": 3, "b"#, r#"a", "pid": 3, "b"#),
        (br#"a"}b"#, r#"a"}b"#),
        (br"C:\new\dir\", r"C:\new\dir\"),
        (b"tab\tbell\x07nul\0", "tab\tbell\x07nul\0"),
        (b"two\nlines", "two\nlines"),
        (b"escaped \\\" and raw \t", "escaped \" and raw \t"),
        (b"caf\xc3\xa9 \xff", "café \u{fffd}"),
        (br"\u00e9 \udcff", "é \u{fffd}"),
    ];
    for layout in LAYOUTS {
        for &(written, meant) in names {
            let output = finalize(&layout.surround(&layout.event(written, br#""n": 1"#)));
            let expected = json!({"ph": "X", "cat": "cpu_op", "name": meant, "pid": 7, "tid": 8,
                                  "ts": 1.5, "dur": 2, "args": {"n": 1}});
            assert_eq!(output.names(), ["before", meant, "after"], "{layout:?}");
            assert_eq!(output.events()[1], expected, "{layout:?}");
            assert_eq!((output.finalized.repaired, output.finalized.dropped), (1, 0));
        }
    }
}

#[test]
fn a_name_that_imitates_the_end_of_its_event_stays_one_name() {
    let name = r#"a", "pid": 3}, {"ph": "X"}], "b": "c"#;
    for layout in [Layout::Torch2_4, Layout::Torch2_16] {
        let output = finalize(&layout.surround(&layout.event(name.as_bytes(), b"")));
        assert_eq!(output.names(), ["before", name, "after"]);
    }
}

#[test]
fn broken_args_keep_their_text_and_their_neighbours() {
    let cases = [
        (r#""a": inf, "b": -nan, "c": NaN"#, json!({"a": "inf", "b": "-nan", "c": "NaN"})),
        (r#""a": [1, -Infinity, 1e999]"#, json!({"a": [1, "-Infinity", "1e999"]})),
        (r#""k"": 1"#, json!({"k\"": 1})),
        (r#""l": ["a"", "b"]"#, json!({"l": ["a\"", "b"]})),
        (r#""s": "x, "y" z""#, json!({"s": "x, \"y\" z"})),
        (r#""ranks": [0, 1, ...]"#, json!({"ranks": [0, 1, "..."]})),
        (r#""empty": "#, json!({"empty": null})),
        (r#""a": 1,"#, json!({"a": 1})),
        (r#""o": {"p": [{"q": NaN}], "r": 2}"#, json!({"o": {"p": [{"q": "NaN"}], "r": 2}})),
    ];
    for layout in LAYOUTS {
        for (written, mut meant) in cases.clone() {
            let args = format!(r#""first": 1,{written}, "last": [2]"#);
            let output = finalize(&layout.surround(&layout.event(b"op", args.as_bytes())));
            (meant["first"], meant["last"]) = (json!(1), json!([2]));
            assert_eq!(output.names(), ["before", "op", "after"], "{layout:?} {written}");
            assert_eq!(output.events()[1]["args"], meant, "{layout:?}");
        }
    }
}

#[test]
fn args_too_deep_for_parsers_become_text() {
    let args = format!(r#""deep": {}{}"#, "[".repeat(5000), "]".repeat(5000));
    let layout = Layout::Torch2_16;
    let output = finalize(&layout.surround(&layout.event(b"op", args.as_bytes())));
    assert_eq!(output.names(), ["before", "op", "after"]);
    assert_eq!(output.events()[1]["args"].to_string().matches('[').count(), 5000);
}

#[test]
fn the_last_event_can_be_repaired_too() {
    for layout in LAYOUTS {
        let output = finalize(&raw_trace("", &[&layout.event(b"a\"b", b"")]));
        assert_eq!(output.names(), ["a\"b"]);
    }
}

#[test]
fn what_is_beyond_repair_is_dropped_alone() {
    let wrecks: [&[u8]; 5] =
        [b" 17", b" \0\0\0", b" }", b" {oops}", b"\n  {\n    \"ph\": \"X\", \"na"];
    for layout in [Layout::Torch2_4, Layout::Torch2_16] {
        for wreck in wrecks {
            let output = finalize(&layout.surround(wreck));
            assert_eq!(output.names(), ["before", "after"], "{}", wreck.escape_ascii());
            assert_eq!((output.finalized.dropped, output.finalized.warnings.len()), (1, 1));
        }
    }
}

#[test]
fn a_broken_member_keeps_its_text_and_its_neighbours() {
    let cases = [
        (r#""s": "he said /"hi/", ok""#, "s", json!(r#"he said /"hi/", ok"#)),
        (r#""o": {"a": "x/"y", "b": 2}"#, "o", json!({"a": "x/\"y", "b": 2})),
        (r#""k"ey": 1"#, "k\"ey", json!(1)),
        (r#""bare": not json {"#, "bare", json!("not json {")),
        (r#""open": {"a": 1"#, "open", json!(r#"{"a": 1"#)),
        (r#""shut": {"a": 1}}"#, "shut", json!({"a": "1}"})),
        (r#""lr": NaN"#, "lr", json!("NaN")),
        (r#""none": "#, "none", json!(null)),
    ];
    for (written, key, meant) in cases {
        let event = Layout::Torch2_16.event(b"op", b"");
        let output = finalize(&raw_trace(&format!("{written},\n  \"next\": 5,"), &[&event]));
        assert_eq!(output.json.get(key), Some(&meant), "{written}");
        assert_eq!(output.json["next"], 5, "{written}");
        assert_eq!((output.names(), output.finalized.repaired), (vec!["op"], 1), "{written}");
    }
}

#[test]
fn a_broken_last_member_is_not_taken_for_a_cut() {
    let output = finalize(br#"{"traceEvents": [], "note": "a"b" }"#);
    assert_eq!(output.json["note"], "a\"b");
}
