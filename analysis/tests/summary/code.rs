//! Modules, lines and FLOPs.

use dyn_prof_analysis::summary::{Rank, fold};
use dyn_prof_analysis::work::Work;
use serde_json::{Value, json};

use crate::{event, findings, gloo, rank, sample, step, steps, with_args};

const NODE: &str = "autograd::engine::evaluate_function: Node";

fn module(name: &str, start: u64, length: u64) -> Value {
    event("user_annotation", &format!("nn.Module: {name} (Layer, 9 parameters)"), 1, start, length)
}

fn link(phase: &str, id: u32, thread: u32, at: u64) -> Value {
    json!({"ph": phase, "cat": "fwdbwd", "id": id, "pid": 1, "tid": thread, "ts": at * 1000})
}

/// The name, and the forward and backward milliseconds, of each module.
fn tree(rank: &Rank) -> Vec<(&str, f64, f64)> {
    rank.modules.iter().map(|it| (&*it.name, it.forward_us / 1e3, it.backward_us / 1e3)).collect()
}

/// A model of two blocks and then a loss, whose backward pass runs on another thread.
fn model() -> Vec<Value> {
    let node =
        |id, start, length| [event("cpu_op", NODE, 2, start, length), link("f", id, 2, start)];
    let forward = [
        step(1, 0, 100),
        module("", 0, 30),
        module("h.0", 1, 10),
        event("cpu_op", "aten::mm", 1, 2, 8),
        link("s", 1, 1, 2),
        module("h.1", 11, 15),
        link("s", 2, 1, 12),
        module("Loss", 30, 2),
        event("cpu_op", "aten::sum", 1, 33, 1),
        link("s", 3, 1, 33),
    ];
    let accumulate = event("cpu_op", NODE, 2, 70, 3);
    [&forward[..], &node(3, 40, 1), &node(2, 50, 20), &[accumulate], &node(1, 80, 7)].concat()
}

#[test]
fn a_node_goes_to_the_module_that_made_it_and_parents_include_their_children() {
    let rank = rank(0, model());
    let expected = [
        ("", 30.0, 30.0),
        ("h", 25.0, 30.0),
        ("h.0", 10.0, 7.0),
        ("h.1", 15.0, 23.0),
        ("Loss", 2.0, 0.0),
    ];
    assert_eq!(tree(&rank), expected);
    assert_eq!((rank.modules[0].operator_us, rank.outside_modules_us), (38e3, 2e3));
}

#[test]
fn a_kernel_goes_to_the_module_that_launched_it_however_late_it_runs() {
    let launched = |id: u32, thread, at, name, length| {
        let call = event("cuda_runtime", "cudaLaunchKernel", thread, at, 1);
        let kernel = event("kernel", name, 7, 200 + u64::from(id) * 20, length);
        [call, kernel].map(|it| with_args(it, json!({"correlation": id})))
    };
    let kernels = [
        launched(0, 1, 3, "gemm", 4),
        launched(1, 2, 51, "gemm", 9),
        launched(2, 2, 71, "nccl", 5),
    ];
    let rank = rank(0, [model(), kernels.concat()].concat());
    assert_eq!(tree(&rank)[2..4], [("h.0", 4.0, 0.0), ("h.1", 0.0, 9.0)]);
    assert_eq!(rank.modules[3].communication_us, 5e3);
}

#[test]
fn a_module_that_runs_again_for_a_checkpoint_is_in_the_backward_pass() {
    let events = [module("a", 0, 5), event("cpu_op", NODE, 1, 10, 20), module("a", 12, 6)];
    assert_eq!(tree(&rank(0, events)), [("a", 5.0, 6.0)]);
}

fn blocks(lengths: [u64; 4], at: u64) -> Vec<Value> {
    let starts = (0..4).map(|index| at + lengths[..index].iter().sum::<u64>());
    let block = |(index, start): (usize, u64)| {
        [format!("h.{index}"), format!("h.{index}.mlp")]
            .map(|it| module(&it, start, lengths[index]))
    };
    starts.enumerate().flat_map(block).collect()
}

#[test]
fn repeated_blocks_are_folded_but_for_one_that_stands_out() {
    let folded = fold(&[rank(0, blocks([5, 6, 30, 5], 0))]);
    let folded = Vec::from_iter(folded.iter().map(|it| (&*it.name, it.count, it.forward_us / 1e3)));
    let expected = [
        ("h", 1, 46.0),
        ("h.*", 3, 16.0),
        ("h.*.mlp", 3, 16.0),
        ("h.2", 1, 30.0),
        ("h.2.mlp", 1, 30.0),
    ];
    assert_eq!(folded, expected);
}

#[test]
fn a_module_is_slow_beside_its_like_but_not_for_one_step_or_for_waiting() {
    let (even, uneven) = ([10; 4], [10, 10, 50, 10]);
    let [finding] = &findings(steps(3, |_, at| blocks(uneven, at)))[..] else { panic!() };
    let start = "Slow module: the forward pass of h.2.mlp (Layer) takes 50.0 ms, where the other \
                 h.*.mlp take 10.0 ms. That is 40% of each step";
    assert!(finding.starts_with(start), "{finding}");

    let once = steps(3, |step, at| blocks(if step == 1 { uneven } else { even }, at));
    let waiting = steps(3, |_, at| [blocks(uneven, at), vec![gloo(at + 25, 40)]].concat());
    let mut wider = steps(3, |_, at| blocks(uneven, at));
    for event in wider.iter_mut().filter(|it| it["name"] == module("h.2", 0, 0)["name"]) {
        event["name"] = "nn.Module: h.2 (Layer, 36 parameters)".into();
    }
    assert_eq!([once, waiting, wider].map(findings), [[""; 0]; 3]);
}

#[test]
fn a_function_is_slow_through_many_small_ones_or_by_operators_outside_the_model() {
    let helpers = steps(2, |_, at| {
        let helper =
            |it: u64| sample(&[&format!("t.py({it}): f{it}"), "(python)"], at + it * 10, 10);
        [
            sample(&["t.py(90): main", "t.py(80): prepare"], at + 10, 60),
            (1..7).flat_map(helper).collect(),
        ]
        .concat()
    });
    let operators = steps(2, |_, at| {
        let events = vec![module("", at, 30), event("cpu_op", "aten::svd", 1, at + 40, 60)];
        [sample(&["t.py(90): main", "t.py(80): prepare", "(python)"], at + 40, 60), events].concat()
    });
    for found in [helpers, operators].map(findings) {
        let start =
            "Slow line: 60% of each step (60.0 ms of 100.0 ms) is spent in prepare (t.py) and";
        assert!(matches!(&found[..], [it] if it.starts_with(start)), "{found:?}");
    }
}

#[test]
fn lines_and_functions_have_their_time_and_other_is_split() {
    let events = steps(2, |_, at| {
        let outer = sample(&["t.py(9): main"], at, 60);
        let inner =
            [sample(&["t.py(2): load", "(sleep)"], at, 40), sample(&["(framework)"], at + 40, 20)];
        [outer, inner.concat(), vec![event("cpu_op", "aten::mm", 1, at + 45, 15)]].concat()
    });
    let rank = rank(0, events.clone());
    let lines = rank.lines.iter().map(|it| (it.frame.brief(), it.total_us, it.other_us));
    let expected = [("load (t.py:2)".into(), 80e3, 80e3), ("main (t.py:9)".into(), 40e3, 0.0)];
    assert_eq!(Vec::from_iter(lines), expected);
    assert_eq!((&*rank.functions[0].function, rank.functions[0].total_us), ("main", 120e3));
    let other = [(Work::Framework, 10e3), (Work::Sleep, 80e3), (Work::Unseen, 80e3)];
    assert_eq!(rank.other_us, other.into());

    let start = "Slow line: 40% of each step (40.0 ms of 100.0 ms) is spent in load (t.py:2) under \
                 main (t.py:9), asleep";
    assert!(matches!(&findings(events)[..], [it] if it.starts_with(start)));
    let overhead = steps(2, |_, at| sample(&["t.py(9): main", "(framework)"], at, 100));
    assert_eq!(findings(overhead), [""; 0]);
}

#[test]
fn flops_come_from_shapes_and_an_operator_within_another_counts_once() {
    let op = |name, start, dims: Value| {
        with_args(event("cpu_op", name, 1, start, 2), json!({"Input Dims": dims}))
    };
    let events = [
        op("aten::addmm", 0, json!([[5], [3, 4], [4, 5], [], []])),
        op("aten::mm", 0, json!([[3, 4], [4, 5]])),
        op("aten::bmm", 2, json!([[2, 3, 4], [2, 4, 5]])),
        op("aten::bmm", 4, json!("unreadable")),
    ];
    let ops = rank(0, events).ops;
    let of = |name| ops.iter().find(|it| it.name == name).map(|it| (it.flops, it.flops_per_second));
    assert_eq!(of("aten::addmm"), Some((Some(120.0), Some(60e3))));
    assert_eq!(of("aten::bmm"), Some((Some(240.0), Some(120e3))));
    assert_eq!(of("aten::mm"), Some((None, None)));
}
