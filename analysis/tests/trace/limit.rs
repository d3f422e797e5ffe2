//! Traces that exceed their size limit.

use dyn_prof_analysis::trace::{Additions, Codec, Span};
use serde_json::{Value, json};

use crate::support::{CODECS, Output, finalize_with};

const STEPS: u64 = 12;
const LAUNCHES: u64 = 20;
const STEP_US: u64 = 1000;

/// A job whose device runs two steps behind, written by kind of event rather than by time.
fn lagging_job() -> Vec<u8> {
    let lag = 2 * STEP_US;
    let slice = |category: &str, name: &str, start: u64, duration: u64, args: Value| json!({"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration, "args": args});
    let steps = |category, lag| {
        (0..STEPS).map(move |n| {
            slice(category, &format!("ProfilerStep#{n}"), n * STEP_US + lag, STEP_US, json!({}))
        })
    };
    let mut events: Vec<_> = steps("user_annotation", 0).rev().collect();
    for id in 0..STEPS * LAUNCHES {
        let start = id * STEP_US / LAUNCHES;
        let flow = |ph, ts| json!({"ph": ph, "cat": "ac2g", "name": ph, "id": id, "ts": ts});
        events.extend([
            slice("kernel", "gemm", start + lag, 9, json!({"correlation": id})),
            flow("f", start + lag),
            slice("cuda_runtime", "launch", start, 9, json!({"correlation": id})),
            flow("s", start),
        ]);
    }
    events.extend(steps("gpu_user_annotation", lag));
    events.push(json!({"ph": "M", "name": "process_name", "ts": STEPS * STEP_US}));
    json!({"traceEvents": events}).to_string().into_bytes()
}

fn finalize_within(max_bytes: u64, codec: Codec) -> Output {
    let mark =
        |n| Span { name: "mark".to_owned(), start_ns: n * STEP_US * 1000, ..Span::default() };
    let additions = Additions { spans: (0..STEPS).map(mark).collect(), ..Additions::default() };
    finalize_with(Some(&lagging_job()), &additions, codec, max_bytes).unwrap()
}

fn count(output: &Output, name: &str) -> u64 {
    output.names().iter().filter(|it| it.starts_with(name)).count() as u64
}

#[test]
fn leading_steps_are_kept_whole_with_their_late_kernels() {
    for codec in CODECS {
        let limit = finalize_within(u64::MAX, codec).finalized.bytes / 2;
        let output = finalize_within(limit, codec);
        let steps = output.finalized.steps.len() as u64;
        assert!(output.finalized.cut && output.finalized.bytes <= limit);
        assert!((3..STEPS).contains(&steps), "{codec:?} kept {steps}");
        assert_eq!(output.finalized.steps, Vec::from_iter(0..steps));
        assert_eq!(output.finalized.kernels, steps * LAUNCHES);
        for name in ["launch", "s", "f"] {
            assert_eq!(count(&output, name), steps * LAUNCHES, "{name}");
        }
        assert_eq!(count(&output, "ProfilerStep#"), 2 * steps);
        assert_eq!((count(&output, "mark"), count(&output, "process_name")), (steps, 1));
    }
}

#[test]
fn every_step_that_fits_is_kept() {
    let mut bytes = finalize_within(u64::MAX, Codec::Plain).finalized.bytes;
    assert!(!finalize_within(bytes, Codec::Plain).finalized.cut);
    for steps in (1..STEPS as usize).rev() {
        let finalized = finalize_within(bytes - 1, Codec::Plain).finalized;
        assert_eq!(finalized.steps.len(), steps);
        bytes = finalized.bytes;
        assert_eq!(finalize_within(bytes, Codec::Plain).finalized.steps.len(), steps);
    }
}

#[test]
fn part_of_a_step_is_kept_when_no_whole_one_fits() {
    let output = finalize_within(3000, Codec::Plain);
    let launches = output.events().iter().filter(|event| event["name"] == "launch");
    let ids: Vec<_> = launches.map(|event| event["args"]["correlation"].clone()).collect();
    assert_eq!(ids, Vec::from_iter(0..output.finalized.kernels));
    assert!((2600..=3000).contains(&output.finalized.bytes), "{:?}", output.finalized);
    assert!(output.finalized.cut && output.finalized.warnings[0].contains("no whole step"));
}

#[test]
fn the_earliest_of_many_events_are_kept_when_there_are_no_steps() {
    let mark = |n: u64| Span { name: n.to_string(), start_ns: n, ..Span::default() };
    let additions = Additions { spans: (0..5000).rev().map(mark).collect(), ..Default::default() };
    let output = finalize_with(None, &additions, Codec::Plain, 400).unwrap();
    assert_eq!(output.names(), ["1", "0"]);
}

#[test]
fn a_limit_below_the_header_still_gives_a_valid_trace() {
    for codec in CODECS {
        let output = finalize_within(1, codec);
        assert!(output.finalized.cut && output.events().is_empty());
    }
}
