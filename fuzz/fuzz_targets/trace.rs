//! Any raw trace is refused, or finalized as strict JSON that holds what the receipt will say.
//! Its summary adds up, and its slice is strict JSON too.

#![no_main]

use std::io::{Cursor, Read, Seek, Write};
use std::path::Path;

use dyn_prof_analysis::summary::{self, Changes, Run, Summary};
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
        finalize(raw, max_bytes);
    }
    summarise(raw);
    slice(raw);
});

fn summarise(raw: &[u8]) {
    let Ok(rank) = summary::summarise(raw, Path::new("trace")) else { return };
    for step in &rank.steps {
        let parts = step.breakdown.parts();
        assert!(parts.iter().all(|&part| part >= 0.0), "{step:?}");
        assert!((parts.iter().sum::<f64>() - step.ms).abs() <= step.ms * 1e-9, "{step:?}");
    }
    assert!(rank.ops.iter().all(|op| op.calls > 0 && op.self_us <= op.total_us));
    assert!(rank.device.is_none_or(|it| it.overlap_us >= 0.0 && it.busy_us <= it.span_us));

    let twins = [0, 1].map(|number| summary::Rank { rank: Some(number), ..rank.clone() });
    let summary = Summary::of(twins.into());
    assert_eq!(summary.straggler, None);
    let run = Run::of_capture(&summary);
    assert!(Changes::between(&run, &run, 0.0).ops.iter().all(|it| it.growth_us() == 0.0));
}

fn slice(raw: &[u8]) {
    let mut text = Vec::new();
    let Ok(sliced) = trace::slice(Cursor::new(raw), 1..=1, Codec::Plain, &mut text) else { return };
    let events = strict(&text)["traceEvents"].as_array().expect("a list of events").len();
    assert_eq!((sliced.events, sliced.steps), (events as u64, vec![1]));
}

fn finalize(raw: &[u8], max_bytes: u64) {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(raw).unwrap();
    let mark = Span { name: "mark".into(), category: "mstx", ..Span::default() };
    let additions = Additions { spans: vec![mark], ..Additions::default() };
    let mut output = tempfile::tempfile().unwrap();
    let finalized =
        trace::finalize(Some(input.path()), &additions, Codec::Plain, max_bytes, &mut output);
    let Ok(finalized) = finalized else { return };

    let mut text = Vec::new();
    output.rewind().unwrap();
    output.read_to_end(&mut text).unwrap();
    let events = strict(&text)["traceEvents"].as_array().expect("a list of events").len();
    assert_eq!((finalized.events, finalized.bytes), (events as u64, text.len() as u64));
    assert!(finalized.bytes <= max_bytes || events == 0);
}

/// Parses with a parser that shares no code with ours.
fn strict(text: &[u8]) -> Value {
    serde_json::from_slice(text)
        .unwrap_or_else(|error| panic!("{error} in {}", String::from_utf8_lossy(text)))
}
