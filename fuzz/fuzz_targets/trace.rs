//! Any raw trace is refused, or sealed as strict JSON that holds what the receipt will say.

#![no_main]

use std::io::{Read, Seek, Write};

use dyn_prof_analysis::trace::{self, Additions, Codec, Item, Span};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|raw: &[u8]| {
    let _ = trace::read(raw, |item| {
        match item {
            Item::Event(event) => {
                strict(event.json());
                event.name();
            }
            Item::Member(member) => drop(strict(member.json.as_bytes())),
            Item::Dropped => {}
        }
        Ok(())
    });
    // The second limit makes it cut most traces.
    for max_bytes in [u64::MAX, raw.len() as u64] {
        seal(raw, max_bytes);
    }
});

fn seal(raw: &[u8], max_bytes: u64) {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(raw).unwrap();
    let mark = Span { name: "mark".into(), category: "mstx", ..Span::default() };
    let additions = Additions { spans: vec![mark], ..Additions::default() };
    let mut output = tempfile::tempfile().unwrap();
    let sealed = trace::seal(Some(input.path()), &additions, Codec::Plain, max_bytes, &mut output);
    let Ok(sealed) = sealed else { return };

    let mut text = Vec::new();
    output.rewind().unwrap();
    output.read_to_end(&mut text).unwrap();
    let events = strict(&text)["traceEvents"].as_array().expect("a list of events").len();
    assert_eq!((sealed.events, sealed.bytes), (events as u64, text.len() as u64));
    assert!(sealed.bytes <= max_bytes || events == 0);
}

/// Parses with a parser that shares no code with ours.
fn strict(text: &[u8]) -> Value {
    serde_json::from_slice(text)
        .unwrap_or_else(|error| panic!("{error} in {}", String::from_utf8_lossy(text)))
}
