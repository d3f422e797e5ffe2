//! The forms that a trace comes in, whole or not.

use dyn_prof_analysis::trace::{self, Codec, Item, TraceError};

use crate::support::{CODECS, LAYOUTS, Layout, compress, items, raw_trace};

#[test]
fn both_forms_are_read_in_every_codec() {
    let forms: [(&str, &[&str]); 4] = [
        (r#"{"a": 1, "traceEvents": [{"name": "x"}], "b": [2]}"#, &["a=1", "x", "b=[2]"]),
        ("\u{feff}[{\"ph\": \"i\", \"name\": \"\\ud83d\\ude00\"},\r\n]\n", &["😀"]),
        ("[\n  {\n    \"ph\": \"i\", \"name\": \"x\"},\n  {\n    \"name\": \"y\"}]", &["x", "y"]),
        ("[]", &[]),
    ];
    for codec in CODECS {
        for (text, expected) in forms {
            let (items, end) = items(&compress(text.as_bytes(), codec)[..]);
            assert_eq!(items, expected);
            end.unwrap();
        }
    }
}

#[test]
fn sound_events_in_mixed_layouts_stay_apart() {
    let text = "[\n  {\n    \"ph\": \"i\", \"name\": \"x\"\n},\n  {\"name\": \"y\"}\n]";
    assert_eq!(items(text.as_bytes()).0, ["x", "y"]);
}

#[test]
fn an_events_fields_are_decoded() {
    let raw = raw_trace("", &[&Layout::Torch2_16.event(b"op", br#""a": {"b": 1}, "b": [2]"#)]);
    let mut seen = 0;
    trace::read(&raw[..], |item| {
        if let Item::Event(event) = item {
            assert_eq!((event.phase(), &*event.category()), (Some(b'X'), "cpu_op"));
            assert_eq!(event.track(), (&b"7"[..], &b"8"[..]));
            assert_eq!((event.start_ns(), event.duration_ns()), (Some(1500), Some(2000)));
            assert_eq!((event.arg("b"), event.arg("c")), (Some(&b"[2]"[..]), None));
            seen += 1;
        }
        Ok(())
    })
    .unwrap();
    assert_eq!(seen, 1);
}

#[test]
fn a_trace_cut_at_any_byte_gives_its_whole_events_and_then_says_so() {
    for layout in LAYOUTS {
        let event = layout.event("op é \\u00e9".as_bytes(), br#""l": [{"a": true}], "m": -1e3"#);
        let raw = raw_trace(r#""devices": [{"id": 0}],"#, &[&event, &event]);
        for len in 2..raw.len() {
            let (items, end) = items(&raw[..len]);
            let whole = raw[..len].windows(event.len()).filter(|&text| text == event).count();
            let cut = raw[..len].escape_ascii();
            assert_eq!(items.iter().filter(|&item| item == "op é é").count(), whole, "{cut}");
            assert!(matches!(end, Err(TraceError::CutShort)), "{end:?} for {cut}");
        }
    }
}

#[test]
fn a_compressed_trace_is_read_up_to_its_cut() {
    let events: Vec<_> =
        (0..5000).map(|n| Layout::Torch2_4.event(n.to_string().as_bytes(), b"")).collect();
    let raw = raw_trace("", &events.iter().map(Vec::as_slice).collect::<Vec<_>>());
    for codec in [Codec::Gzip, Codec::Zstd] {
        let compressed = compress(&raw, codec);
        for len in [compressed.len() * 2 / 3, compressed.len() - 1] {
            let (items, end) = items(&compressed[..len]);
            assert!(items.len() > 1000, "{codec:?} gave {}", items.len());
            assert!(matches!(end, Err(TraceError::CutShort)), "{codec:?}: {end:?}");
        }
    }
}

#[test]
fn a_wrong_checksum_is_an_error() {
    let mut gzip = compress(&raw_trace("", &[]), Codec::Gzip);
    let checksum = gzip.len() - 8;
    gzip[checksum] ^= 1;
    assert!(matches!(items(&gzip[..]).1, Err(TraceError::Read(_))));
}

#[test]
fn other_files_are_no_trace() {
    for text in ["", "hello", "{}", r#"{"traceEvents": 3}"#, "[1, 2]", r#"[{"a": 1}]"#, "[] x"] {
        let (_, end) = items(text.as_bytes());
        assert!(matches!(end, Err(TraceError::NotATrace(_))), "{text}: {end:?}");
    }
}

#[test]
fn a_large_event_is_read_and_an_enormous_one_is_passed_over() {
    let layout = Layout::Torch2_16;
    for (len, expected) in [(1 << 20, "big"), (33 << 20, "dropped")] {
        let args = format!(r#""text": "{}""#, "x".repeat(len));
        let (items, end) = items(&layout.surround(&layout.event(b"big", args.as_bytes()))[..]);
        assert_eq!(items[1..4], ["before", expected, "after"]);
        end.unwrap();
    }
}
