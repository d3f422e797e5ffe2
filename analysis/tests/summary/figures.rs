//! One trace's figures.

use std::path::Path;

use dyn_prof_analysis::summary::{Device, Rank, summarise};
use serde_json::{Value, json};

use crate::{LOADER, event, gloo, rank, step};

/// The name, count, calls, total and self milliseconds of each operator.
fn ops(rank: &Rank) -> Vec<(&str, u64, u64, f64, f64)> {
    let ops = rank.ops.iter();
    ops.map(|op| (&*op.name, op.count, op.calls, op.total_us / 1e3, op.self_us / 1e3)).collect()
}

#[test]
fn self_time_leaves_out_children_on_the_same_thread_in_any_file_order() {
    let events = [
        event("cuda_runtime", "cudaLaunchKernel", 1, 3, 1),
        event("cpu_op", "mm", 1, 2, 5),
        event("cpu_op", "elsewhere", 2, 1, 1),
        event("mstx", "marker", 1, 1, 8),
        event("cpu_op", "linear", 1, 0, 10),
    ];
    let expected =
        [("linear", 1, 1, 10.0, 5.0), ("mm", 1, 1, 5.0, 4.0), ("elsewhere", 1, 1, 1.0, 1.0)];
    assert_eq!(ops(&rank(0, events)), expected);
}

#[test]
fn an_operator_that_only_calls_its_own_overload_is_one_call() {
    let events = [event("cpu_op", "sum", 1, 0, 10), event("cpu_op", "sum", 1, 1, 8)];
    assert_eq!(ops(&rank(0, events)), [("sum", 2, 1, 10.0, 10.0)]);
}

#[test]
fn on_a_host_the_loaders_operators_are_data_and_hidden_communication_is_free() {
    let events = [
        step(7, 0, 100),
        event("user_annotation", LOADER, 1, 0, 20),
        event("cpu_op", "stack", 1, 5, 10),
        event("cpu_op", "mm", 1, 20, 30),
        event("user_annotation", "gloo:all_reduce", 2, 40, 25),
        event("user_annotation", "Optimizer.step#SGD.step", 1, 70, 5),
    ];
    let step = rank(0, events).steps[0];
    assert_eq!((step.step, step.ms, step.collective_ms), (7, 100.0, 25.0));
    assert_eq!(step.breakdown.parts(), [30.0, 15.0, 20.0, 5.0, 30.0]);
}

#[test]
fn on_a_device_only_data_time_that_leaves_it_idle_counts() {
    let rank = rank(
        0,
        [
            step(7, 0, 100),
            event("user_annotation", LOADER, 1, 0, 20),
            event("user_annotation", "nccl:all_reduce", 1, 90, 1),
            event("kernel", "gemm", 7, 5, 45),
            event("kernel", "ncclDevKernel_AllReduce", 8, 40, 20),
            event("gpu_memcpy", "Memcpy DtoH", 7, 80, 2),
        ],
    );
    assert_eq!(rank.steps[0].breakdown.parts(), [47.0, 10.0, 5.0, 0.0, 38.0]);
    assert_eq!((rank.collective_us, rank.data_loader_us), (20e3, 20e3));
    let expected = Device {
        span_us: 77e3,
        busy_us: 57e3,
        idle_us: 20e3,
        compute_us: 47e3,
        communication_us: 20e3,
        overlap_us: 10e3,
    };
    assert_eq!(rank.device, Some(expected));
}

#[test]
fn ranges_are_the_users_alone() {
    let events = [
        step(7, 0, 100),
        event("mstx", "step 7", 1, 0, 100),
        event("mstx", "step 1", 1, 0, 3),
        event("user_annotation", "forward", 1, 10, 2),
        event("user_annotation", LOADER, 1, 20, 1),
    ];
    let names: Vec<_> = rank(0, events).ranges.into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["step 1", "forward"]);
}

#[test]
fn any_chrome_trace_has_operators_and_what_is_unusable_is_counted() {
    let edge = |phase, ts| json!({"ph": phase, "cat": "v8", "name": "run", "ts": ts, "tid": 1});
    let endless = json!({"ph": "X", "name": "endless", "ts": 1e300, "dur": 1e300});
    let parse = json!({"ph": "X", "name": "parse", "ts": 1000, "dur": 1000, "tid": 1});
    let rank = rank(0, [edge("B", 0), parse, edge("E", 5000), edge("B", 6000), endless]);
    assert_eq!(ops(&rank), [("run", 1, 1, 5.0, 4.0), ("parse", 1, 1, 1.0, 1.0)]);
    assert_eq!(rank.warnings, ["events left out as broken or without a time: 2"]);
}

#[test]
fn impossible_times_are_left_out_and_said() {
    const DAY: u64 = 86_400_000;
    let backwards = json!({"ph": "X", "cat": "kernel", "name": "k", "ts": DAY * 1000, "dur": -5});
    let kernel = |start, length| event("kernel", "k", 7, start, length);
    let events = [step(1, DAY, 100), kernel(DAY, 900), kernel(DAY, DAY), kernel(0, 1), backwards];
    let on_host = [event("cpu_op", "mm", 1, 0, DAY + 50), gloo(DAY, DAY)];
    let rank = rank(0, events.into_iter().chain(on_host));
    assert_eq!((rank.kernels[0].count, rank.kernels[0].total_us), (1, 900e3));
    assert_eq!(rank.warnings, ["events left out as their durations or times are impossible: 5"]);
}

#[test]
fn what_xla_ran_on_a_gpu_is_a_kernel() {
    let named =
        json!({"ph": "M", "pid": 8, "name": "process_name", "args": {"name": "/device:GPU:0"}});
    let mut fusion = event("", "wrapped_tanh", 3, 10, 5);
    fusion["pid"] = 8.into();
    let rank = rank(0, [named, step(1, 0, 100), event("", "cuGraphLaunch", 1, 0, 90), fusion]);
    assert_eq!((&*rank.kernels[0].name, rank.kernels[0].total_us), ("wrapped_tanh", 5e3));
    assert_eq!(rank.steps[0].breakdown.parts()[0], 5.0);
}

#[test]
fn unknown_events_are_a_devices_work_or_are_named() {
    let on = |pid: u32, mut event: Value| {
        event["pid"] = pid.into();
        event
    };
    let named = json!({"ph": "M", "name": "process_name", "args": {"name": "Ascend Hardware"}});
    let events = [
        step(1, 0, 100),
        event("cpu_op", "mm", 1, 0, 90),
        on(8, event("", "aclnnMm", 3, 10, 5)),
        on(8, event("", "EVENT_WAIT", 4, 0, 99)),
        on(9, event("", "hcom_allReduce_1", 3, 20, 30)),
        on(7, event("mystery", "thing", 3, 0, 2)),
        on(8, named),
    ];
    let rank = rank(0, events);
    assert_eq!(rank.steps[0].breakdown.parts(), [5.0, 30.0, 0.0, 0.0, 65.0]);
    let said =
        "events of unknown categories are in no figure: 1 of mystery (2.0 ms), such as thing";
    assert_eq!(rank.warnings, [said]);
}

#[test]
fn an_operator_that_is_blocked_in_a_collective_computes_nothing() {
    let parts = |outer, inner, length| {
        let (outer, inner) =
            (event("cpu_op", outer, 1, 0, 90), event("cpu_op", inner, 1, 10, length));
        let events =
            [step(1, 0, 100), outer, inner, event("cpu_op", "aten::mm", 1, 70, 10), gloo(10, 50)];
        rank(0, events).steps[0].breakdown.parts()
    };
    let expected = [40.0, 50.0, 0.0, 0.0, 10.0];
    assert_eq!(parts("aten::add", "_c10d_functional::wait_tensor", 50), expected);
    assert_eq!(parts("ReduceFromRegion", "c10d::allreduce_", 1), expected);
    assert_eq!(parts("aten::add", "aten::to", 50), [90.0, 0.0, 0.0, 0.0, 10.0]);
}

#[test]
fn a_trace_that_is_cut_short_counts_as_far_as_it_goes() {
    let text = json!({"traceEvents": [step(1, 0, 5), step(2, 5, 5)]}).to_string();
    let read = |len: usize| summarise(&text.as_bytes()[..len], Path::new("trace"));
    let rank = read(text.len() - 20).unwrap();
    assert_eq!(rank.steps.len(), 1);
    assert!(rank.warnings[0].contains("cut short"));
    assert!(read(20).is_err());
}
