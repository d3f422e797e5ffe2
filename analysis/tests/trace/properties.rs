//! Seeded properties of the reader and of `finalize`.

use std::io::Read;

use dyn_prof_analysis::trace::{self, Additions, Codec, Item};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::support::{CODECS, LAYOUTS, Layout, compress, finalize, finalize_with, items};

/// How far the reader looks before it has to widen its view.
const FIRST_VIEW: usize = 16 << 10;

/// Bytes that are mostly pieces of JSON, since uniform ones would rarely mislead a parser.
fn odd_text() -> impl Strategy<Value = Vec<u8>> {
    let pieces = r#""|"|\|\"|,|, |:|{|}|[|]|", "|": |"}|}, {|"a": |NaN|-1.5e3|true|é|\ud800"#;
    let piece = select(pieces.split('|').map(Vec::from).collect::<Vec<_>>());
    vec(prop_oneof![5 => piece, 1 => vec(any::<u8>(), 1)], 0..12).prop_map(|pieces| pieces.concat())
}

/// A sound trace with some of its bytes replaced.
fn damaged_trace() -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((any::<Index>(), 0..9_usize, odd_text()), 0..5);
    (select(&LAYOUTS), edits).prop_map(|(layout, edits)| {
        let mut raw = layout.surround(&layout.event(b"ProfilerStep#1", br#""a": [{"b": 1}]"#));
        for (at, len, text) in edits {
            let at = at.index(raw.len());
            raw.splice(at..raw.len().min(at + len), text);
        }
        raw
    })
}

/// What Kineto does to a name or to arguments before pasting them in.
fn sanitize(text: &[u8]) -> Vec<u8> {
    let kept = text.iter().filter(|&&byte| byte != b'\n');
    kept.map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect()
}

/// Gives at most so many bytes at a time.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = buffer.len().min(self.1);
        self.0.read(&mut buffer[..len])
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_name_and_argument_from_kineto_survive(
        layout in select(&[Layout::Torch2_4, Layout::Torch2_16]),
        name in odd_text(),
        argument in odd_text(),
    ) {
        // The last quote keeps the name from being, by chance, valid JSON for several members.
        let name = sanitize(&[&name[..], b"x\"x"].concat());
        let args = [b"\"s\": \"", &sanitize(&argument)[..], b"\""].concat();
        let output = finalize(&layout.surround(&layout.event(&name, &args)));
        prop_assert_eq!(output.names(), ["before", &String::from_utf8_lossy(&name), "after"]);
        prop_assert_eq!(&output.events()[1]["ts"], 1.5);
    }

    #[test]
    fn an_event_is_left_alone_exactly_when_it_is_json(value in odd_text()) {
        let layout = Layout::Torch2_16;
        let event = layout.event(b"op", &[b"\"v\": ", &value[..]].concat());
        let mut is_unchanged = false;
        trace::read(&layout.surround(&event)[..], |item| {
            is_unchanged |= matches!(item, Item::Event(it) if it.json() == event.trim_ascii());
            Ok(())
        })?;
        prop_assert_eq!(is_unchanged, serde_json::from_slice::<Value>(&event).is_ok());
    }

    #[test]
    fn any_bytes_give_an_error_or_a_trace_that_needs_no_repair(
        raw in prop_oneof![8 => damaged_trace(), 1 => odd_text(), 1 => vec(any::<u8>(), 0..99)],
        max_bytes in 0..1500_u64,
    ) {
        if let Ok(output) = finalize_with(Some(&raw), &Additions::default(), Codec::Plain, max_bytes) {
            let again = finalize(output.text.as_bytes());
            prop_assert_eq!((again.finalized.repaired, again.finalized.dropped), (0, 0));
            prop_assert_eq!(again.json, output.json);
        }
    }

    #[test]
    fn the_size_of_reads_changes_nothing(
        raw in damaged_trace(),
        codec in select(&CODECS),
        size in 1..40_usize,
    ) {
        let trickled = items(Trickle(&compress(&raw, codec), size));
        prop_assert_eq!(format!("{trickled:?}"), format!("{:?}", items(&raw[..])));
    }

    #[test]
    fn the_edge_of_the_readers_view_changes_nothing(
        layout in select(&[Layout::Torch2_4, Layout::Torch2_16]),
        name in odd_text(),
        before_edge in 0..300_usize,
    ) {
        let read_padded = |len: usize| {
            let event = layout.event(&[vec![b'~'; len], sanitize(&name)].concat(), b"");
            let (items, _) = items(&layout.surround(&event)[..]);
            items.join("\n").replace('~', "")
        };
        prop_assert_eq!(read_padded(FIRST_VIEW - before_edge), read_padded(1));
    }
}
