//! Any bytes are a history, as a file and as the body of a block, and any history is explained.

#![no_main]

use std::io::Cursor;

use dyn_prof_analysis::explain::{Selection, Timeline, explain};
use dyn_prof_analysis::history::{Encoder, History, Limits};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut history = History::default();
    let _ = history.read(Cursor::new(bytes), |_| true);
    // A checksum would keep the fuzzer from all that lies behind it.
    let body = bytes.get(16..).unwrap_or_default();
    let (length, checksum) = (body.len() as u32, crc32fast::hash(body));
    let block =
        [b"\xd7dynprf\x01", &length.to_le_bytes()[..], &checksum.to_le_bytes(), body].concat();
    history.read(Cursor::new(block), |_| true).expect("the format is known");
    history.absorb(History::from_bytes(bytes).unwrap_or_default());

    let mut rolled_up = history.clone();
    rolled_up.processes.iter_mut().for_each(|it| it.roll_up(Limits::STORED, &history.symbols));
    let file = Encoder::new(1).encode([rolled_up]).expect("it can be written");
    assert_eq!(History::default().read(Cursor::new(file), |_| true).ok(), Some(0));

    let timelines = Timeline::all_in(history);
    let part = Selection { steps: Some(5..=50), since: Some(std::time::Duration::from_secs(1)) };
    for selection in [Selection::default(), part] {
        let explanation = explain(&timelines, &selection, "dir");
        let total: f64 = explanation.goodput.shares().map(|it| it.1).sum();
        assert!(total == 0.0 || (total - 1.0).abs() < 1e-6, "{total}");
        assert!(explanation.findings.iter().all(|it| it.lost_ms.is_finite()));
    }
});
