//! What the host does that costs a device time.

use serde_json::{Value, json};

use crate::{event, findings, sample, steps};

/// The device works for `busy` ms of the step, and the host reads a value at the end of that.
fn reading(busy: u64, waited: u64) -> Vec<Value> {
    steps(3, |_, at| {
        let start = at + busy - waited;
        let events = [
            event("kernel", "gemm", 7, at, busy),
            event("cpu_op", "aten::item", 1, start, waited),
            event("cpu_op", "aten::_local_scalar_dense", 1, start, waited),
            event("cuda_runtime", "cudaStreamSynchronize", 1, start + waited - 1, 1),
        ];
        [&events[..], &sample(&["t.py(7): log", "(framework)"], start, waited)].concat()
    })
}

#[test]
fn a_wait_costs_only_what_the_device_then_idles_and_the_host_could_have_been_ahead() {
    let start = "Synchronisation: 30% of each step (30.0 ms of 100.0 ms) goes to 1 wait for the \
                 device, which then idles. The costliest is aten::item in log (t.py:7).";
    let found = findings(reading(70, 60));
    assert!(matches!(&found[..], [it] if it.starts_with(start)), "{found:?}");
    assert_eq!([reading(99, 90), reading(70, 2)].map(findings), [[""; 0]; 2]);
}

#[test]
fn copies_are_found_only_from_pageable_memory() {
    let copying = |name| {
        findings(steps(2, |_, at| {
            vec![event("gpu_memcpy", name, 7, at, 20), event("kernel", "k", 7, at + 20, 80)]
        }))
    };
    let found = copying("Memcpy HtoD (Pageable -> Device)");
    assert!(found[0].starts_with("Unpinned copies: 20% of each step"), "{found:?}");
    assert_eq!(copying("Memcpy HtoD (Pinned -> Device)"), [""; 0]);
}

#[test]
fn small_kernels_cost_their_launches() {
    let kernel =
        |us: u64| json!({"ph": "X", "cat": "kernel", "name": "add", "tid": 7, "ts": us, "dur": 3});
    let with = |count: u64| {
        findings(steps(2, |_, at| {
            let small = (0..count).map(|it| kernel((at + 70) * 1000 + 17 + it * 20));
            small.chain([event("kernel", "gemm", 7, at, 70)]).collect()
        }))
    };
    let start = "Small kernels: 20% of each step (20.0 ms of 100.0 ms) goes to 1000 kernels";
    assert!(with(1000)[0].starts_with(start), "{:?}", with(1000));
    assert_eq!(with(200), [""; 0]);
}
