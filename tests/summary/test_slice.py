"""`dyn-prof slice`, checked with Python's own parser."""

import gzip
import json

import pytest
from harness import SHARED, ask, numbered, read_trace

NCCL = SHARED / "traces" / "nccl.json.gz"


def span(category, name, start, length, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, "args": args}


def flow(phase, category, number, at):
    return {"ph": phase, "cat": category, "name": category, "id": number, "ts": at}


def steps(count):
    return [span("user_annotation", f"ProfilerStep#{it}", it * 100, 100) for it in range(count)]


def test_a_step_keeps_what_it_launched_however_late_that_ran(tmp_path):
    kept = [
        {"ph": "M", "name": "thread_name", "ts": 0, "args": {"name": "main"}},
        span("python_function", "train", 0, 300),
        span("cuda_runtime", "launch", 190, 1, correlation=2),
        span("kernel", "late", 250, 9, correlation=2),
        span("gpu_user_annotation", "over the late one", 250, 9),
        span("kernel", "with no launch", 150, 9, correlation=9),
        flow("s", "ac2g", 2, 190),
        flow("f", "ac2g", 2, 250),
        flow("s", "fwdbwd", 1, 110),
        flow("f", "fwdbwd", 1, 120),
        {"ph": "B", "name": "begun within", "ts": 180},
        {"ph": "E", "ts": 220},
    ]
    left = [
        span("cuda_runtime", "launch", 90, 1, correlation=1),
        span("kernel", "the step before's", 110, 9, correlation=1),
        span("gpu_user_annotation", "over that", 110, 9),
        span("cpu_op", "the next step's", 200, 1),
        flow("s", "ac2g", 1, 90),
        flow("f", "ac2g", 1, 110),
        flow("s", "fwdbwd", 2, 150),
        flow("f", "fwdbwd", 2, 250),
        {"ph": "B", "name": "begun before", "ts": 80},
        {"ph": "E", "ts": 120},
    ]
    trace, out = tmp_path / "whole.json", tmp_path / "part.json"
    trace.write_text(json.dumps({"traceEvents": [*steps(3), *left, *kept], "last": [1]}))

    answer = ask("slice", trace, "--steps", 1, "-o", out)

    expected = {"last": [1], "format": 1, "traceEvents": [steps(3)[1], *kept]}
    assert json.loads(out.read_text()) == expected
    assert (answer["steps"], answer["events"], answer["kernels"]) == ([1], len(kept) + 1, 2)


@pytest.mark.skipif(not NCCL.exists(), reason=f"there is no {NCCL}")
def test_the_slices_of_a_gpu_trace_share_out_its_kernels_with_whole_flows(tmp_path):
    def ids(trace, category):
        return [it["args"]["correlation"] for it in trace if it.get("cat") == category]

    def ends(trace, phase):
        return {(it["cat"], it["id"]) for it in trace if it["ph"] == phase}

    whole, kernels = json.loads(gzip.decompress(NCCL.read_bytes()))["traceEvents"], []
    for step in (4, 5, 6):
        out = tmp_path / f"{step}.json.gz"
        ask("slice", NCCL, "--steps", step, "-o", out)
        part = json.loads(gzip.decompress(out.read_bytes()))["traceEvents"]
        kernels += ids(part, "kernel")
        assert set(ids(part, "kernel")) <= set(ids(part, "cuda_runtime"))
        assert {("ac2g", it) for it in ids(part, "kernel")} <= ends(part, "s")
        assert ends(part, "s") & ends(whole, "f") <= ends(part, "f")
    assert sorted(kernels) == sorted(ids(whole, "kernel"))


def test_a_slice_of_a_capture_has_its_rank_steps_and_markers(job, tmp_path):
    job.loop(ranks=[3])
    (receipt,) = job.profile("--active", 4, "--compression", "zstd")
    first, out = receipt["first_step"] + 1, tmp_path / "part.json"

    ask("slice", receipt["files"][0], "--steps", f"{first}-{first + 1}", "-o", out)

    part = read_trace({"files": [out]})
    assert part["distributedInfo"]["rank"] == 3
    for prefix in ("ProfilerStep#", "step ", "iteration "):
        assert numbered(part, prefix) == [first, first + 1]


def test_a_refusal_names_the_remedy_and_leaves_no_file(tmp_path):
    trace = tmp_path / "whole.json"
    trace.write_text(text := json.dumps(steps(3)))
    for wanted, out, remedy in [
        ("7", tmp_path / "part.json", "choose from 0 to 2"),
        ("2-1", tmp_path / "part.json", "a rising range"),
        ("1", trace, "--force"),
        ("1", tmp_path, "not a regular file"),
        ("1", tmp_path / "absent" / "part.json", "choose another place"),
    ]:
        assert remedy in ask("slice", trace, "--steps", wanted, "-o", out, expect=2)["error"]
    assert (list(tmp_path.iterdir()), trace.read_text()) == ([trace], text)
