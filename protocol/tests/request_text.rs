//! How a file may be encoded and typed, and where its faults are said to be.

use dyn_prof_protocol::request::{MAX_FILE_BYTES, RequestError, parse};
use serde_json::{Value, json};

/// What `text` reads as where a value belongs. Metadata passes the meaning layer untouched.
fn value_of(text: &str) -> Result<Value, RequestError> {
    let file = format!(r#"{{"metadata": {{"it": {text}}}}}"#);
    parse(file.as_bytes()).map(|parsed| parsed.request.metadata["it"].clone())
}

fn encodings(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{FEFF}{text}");
    [
        text.into(),
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

#[test]
fn every_encoding_and_line_end_reads_alike() {
    for end in ["\n", "\r\n", "\r"] {
        for bytes in encodings(&format!("# 注{end}{{{end}\"prof_dir\": \"größe/🔥\"{end}}}{end}"))
        {
            assert_eq!(parse(&bytes).unwrap().request.prof_dir, Some("größe/🔥".into()));
        }
    }
}

#[test]
fn other_encodings_are_refused_with_the_remedy() {
    let utf32 = |text: &str, bytes: fn(u32) -> [u8; 4]| {
        text.chars().map(u32::from).flat_map(bytes).collect()
    };
    let files: [Vec<u8>; 4] = [
        "{}".encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "{}".encode_utf16().flat_map(u16::to_be_bytes).collect(),
        utf32("\u{FEFF}{}", u32::to_le_bytes),
        utf32("\u{FEFF}{}", u32::to_be_bytes),
    ];
    for bytes in files {
        assert!(parse(&bytes).unwrap_err().to_string().ends_with("save the file as UTF-8"));
    }
}

#[test]
fn half_a_character_is_refused() {
    for mut bytes in encodings("{}\né") {
        bytes.pop();
        let error = parse(&bytes).unwrap_err().to_string();
        assert!(error.starts_with("line 2, column 1: this is not UTF-"), "{error}");
    }
}

#[test]
fn dialects_read_as_the_json_they_mean() {
    let cases = [
        ("[1, // one\n 2, # two\n /* 3,\n */ 4,]", json!([1, 2, 4])),
        (r#""a//b /*c*/ #d""#, json!("a//b /*c*/ #d")),
        ("{'a': True, 'b': (None, FALSE,),}", json!({"a": true, "b": [null, false]})),
        (r#"'it\'s "\xe9\U0001F525"'"#, json!("it's \"é🔥\"")),
        (r#""\ud83d\udd25\u00e9\b\f\n\r\t\/\\""#, json!("🔥é\u{8}\u{c}\n\r\t/\\")),
        ("{bare_key: 1}", json!({"bare_key": 1})),
        ("{“a”:\u{A0}‘b’，„c“：\u{200B}\u{2212}1}", json!({"a": "b", "c": -1})),
        (r#""a “quoted” word，""#, json!("a “quoted” word，")),
        ("[10_000, +3, .5, 1E3]", json!([10_000, 3, 0.5, 1000.0])),
        ("18446744073709551615", json!(u64::MAX)),
        ("[NaN, -Infinity]", json!(["NaN", "-Infinity"])),
        (r#"{"a": 1, "a": 1, "A": 2}"#, json!({"a": 1, "A": 2})),
    ];
    for (text, meant) in cases {
        assert_eq!(value_of(text), Ok(meant), "{text}");
    }
}

#[test]
fn a_pasted_markdown_fence_is_passed_over() {
    assert_eq!(parse(b"```json\n{\"active\": 4}\n```\n").unwrap().request.active, 4);
}

#[test]
fn a_fault_is_given_with_its_place_and_remedy() {
    let cases: &[(&[u8], &str, &str)] = &[
        (b"", "line 1, column 1", "empty"),
        (b"// nothing\n", "line 2, column 1", "empty"),
        (b"[1]", "line 1, column 1", "an object"),
        (b"\0\0\0\0", "line 1, column 1", "not UTF-8 text"),
        (b"{\r\n\"warmup\": 1\r\n\"active\": 2}", "line 3, column 1", "a comma"),
        (b"{\r\"warmup\": [1", "line 2, column 13", "ends too soon"),
        (b"{\"warmup\" = 1}", "line 1, column 11", "a colon"),
        (b"{\"warmup\": }", "line 1, column 12", "a value"),
        (b"{\"warmup\": 1,, }", "line 1, column 14", "a key"),
        (b"{\"warmup\": [1}}", "line 1, column 14", "a comma or ]"),
        (b"{\"warmup\": 1__0}", "line 1, column 12", "not a number"),
        (b"{\"warmup\": 1e999}", "line 1, column 12", "not a number"),
        ("{\"é\": out}".as_bytes(), "line 1, column 7", "quotes"),
        (b"{\"prof_dir\": \"out,\n\"active\": 2}", "line 1, column 14", "close its quote"),
        (br#"{"prof_dir": "D:\prof"}"#, "line 1, column 17", r"\\"),
        (br#"{"prof_dir": "\ud83d!"}"#, "line 1, column 15", "escape"),
        (b"{} /* more", "line 1, column 4", "*/"),
        (b"{}\n{}", "line 2, column 1", "one object"),
        (b"{\"warmup\": 1,\n \"warmup\": 2}", "line 2, column 2", "\"warmup\" has two values"),
        (b"{\n\"prof_dir\": \"caf\xE9\"}", "line 2, column 17", "save the file as UTF-8"),
    ];
    for (bytes, place, remedy) in cases {
        let error = parse(bytes).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{place}: ")) && error.contains(remedy), "{error}");
    }
}

#[test]
fn nesting_ends_at_64_levels() {
    // `value_of` adds two.
    let nested = |levels: usize| value_of(&("[".repeat(levels - 2) + &"]".repeat(levels - 2)));
    assert!(nested(64).is_ok());
    for levels in [65, 400_000] {
        assert!(nested(levels).unwrap_err().to_string().contains("64 levels"));
    }
}

#[test]
fn size_ends_at_one_mib() {
    let mut bytes = b"{}".to_vec();
    bytes.resize(MAX_FILE_BYTES, b' ');
    assert!(parse(&bytes).is_ok());
    bytes.push(b' ');
    assert_eq!(parse(&bytes), Err(RequestError::TooLarge));
}
