"""What can be asked of a job. To add a task to the harm matrix, add a line to `TASKS`.

Each is asked before a run of steps, and checks afterwards that its answer is true of that run.
"""

import collections
import csv
import json
import sys
from pathlib import Path

import dyn_prof
from device import DEVICE

sys.path.append(str(Path(__file__).parents[1] / "support"))
from harness import read_trace, steps_of, strict_json, wait_for, write_whole

FORWARD, BACKWARD = "gelu", "gelu_backward"
UPDATE = "_foreach_sqrt" if DEVICE == "cuda" else "sqrt"
"""An operator for each part of a step."""


def work_of(way):
    return {FORWARD, BACKWARD, UPDATE} if way.trains else {FORWARD}


def check_holds(run, step, found, expected, warnings):
    is_said = any("not seen" in it for it in warnings)
    lacking = expected - found - (run.way.hides if is_said else set())
    assert not lacking, f"step {step} lacks {lacking}: {warnings}"


class Capture:
    """`check_step` checks what the files hold of one step."""

    def __init__(self, check_step, **request):
        self._check_step, self._request = check_step, request

    def ask(self, run):
        if run.rank == 0:
            request = self._request | {"start_step": run.window[0], "active": len(run.window)}
            write_whole(run.dir / "profiler_config.json", json.dumps(request))
        [self._id] = wait_for(lambda: dyn_prof.status()["owes"], "the request to be heard")
        wait_for(lambda: dyn_prof.status()["status"] == "READY", "the request to be scheduled")

    def check(self, run):
        wait_for(lambda: not dyn_prof.status()["owes"], "the receipt")
        path = run.dir / "captures" / self._id / f"rank{run.rank}.receipt.json"
        receipt = json.loads(path.read_text())
        assert (receipt["outcome"], receipt["reason"]) == ("done", None), receipt
        assert steps_of(receipt) == list(run.window), receipt
        assert all(Path(it).exists() for it in receipt["files"]), receipt
        for step in run.window:
            self._check_step(run, step, receipt)


def count_work(names):
    wanted = {f"aten::{it}" for it in (FORWARD, BACKWARD, UPDATE, "mm", "addmm")}
    return collections.Counter(it for it in names if it in wanted)


def in_trace(run, step, receipt):
    events = [it for it in read_trace(receipt)["traceEvents"] if it.get("ph") == "X"]
    events = [it for it in events if it["cat"] != "gpu_user_annotation"]
    [label] = [it for it in events if it["name"] == f"ProfilerStep#{step}"]
    names = [it["name"] for it in events if 0 <= it["ts"] - label["ts"] <= label["dur"]]
    stamps = [it for it in names if it.startswith("stamp ")]
    assert stamps == [f"stamp {step}"], f"step {step} holds {stamps}"
    assert count_work(names) == run.work, f"step {step} has {count_work(names)}, not {run.work}"


def in_dump(run, step, receipt):
    [path] = [
        Path(it) for it in receipt["files"] if it.endswith(f"step{step}/rank{run.rank}/dump.json")
    ]
    dump = strict_json(path.read_bytes())
    entries = dump["data"]
    stamps = [it["output"][0]["Max"] for name, it in entries.items() if "Identity.forward" in name]
    assert dump["complete"], f"step {step} is not complete"
    assert stamps == [step], f"step {step} holds the stamps {stamps}"
    found = {".".join(name.split(".")[-3:-1]) for name in entries if name.startswith("Module.")}
    expected = {"GELU.forward", "GELU.backward"} if run.way.trains else {"GELU.forward"}
    check_holds(run, step, found, expected, receipt["warnings"])
    return path.parent, entries


def in_full_dump(run, step, receipt):
    directory, entries = in_dump(run, step, receipt)
    found = {name.split(".")[1] for name in entries if name.startswith("Aten.")}
    check_holds(run, step, found, work_of(run.way), receipt["warnings"])
    named = set(saved_names(entries))
    assert named, f"step {step} has no tensors"
    assert named == {it.name for it in (directory / "dump_tensor_data").iterdir()}


def saved_names(value):
    if isinstance(value, dict):
        yield from filter(None, [value.get("data_name")])
        value = list(value.values())
    for it in value if isinstance(value, list) else ():
        yield from saved_names(it)


def in_checks(run, step, receipt):
    assert receipt["mismatches"] == []
    [path] = [Path(it) for it in receipt["files"] if it.endswith("details.csv")]
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert {int(it["step"]) for it in rows} == set(run.window)
    found = {it["op"].split(".")[1] for it in rows if int(it["step"]) == step}
    check_holds(run, step, found, work_of(run.way), receipt["warnings"])


def in_memory(run, step, receipt):
    peak = receipt["peak"]
    assert peak["parameters_bytes"] > 0, peak
    assert peak["activations_bytes"] + peak["temporaries_bytes"] > 0, peak
    assert strict_json(Path(receipt["files"][0]).read_bytes())["peak"]["bytes"] == peak["bytes"]


class Watchpoints:
    """They look at every other step, so that hooks come and go at boundaries."""

    def ask(self, run):
        self._step = next(it for it in run.window if it % 2 == 0)
        near = {"range_start_inclusive": self._step, "range_end_inclusive": self._step}
        [self._on_stamp] = dyn_prof.watch(
            "tensor_range", match="Identity", every=2, range_percentage_gt=99, **near
        )
        [self._on_weights] = dyn_prof.watch("weight_too_large", every=2, abs_mean_gt=0)
        assert dyn_prof.watch("tensor_overflow", every=2)
        assert dyn_prof.watch("recommended", every=2)

    def check(self, run):
        hits = dyn_prof.hits()
        dyn_prof.unwatch()
        steps = [it["step"] for it in hits if it["watchpoint"] == self._on_stamp]
        assert steps == [self._step], f"the stamp of step {self._step} was seen in {steps}"
        weights = {it["name"] for it in hits if it["watchpoint"] == self._on_weights}
        found = {it[-len("2.0.weight") :] for it in weights}
        if "2.0.weight" not in found:
            warnings = wait_for(lambda: self._logged_as_unseen(run), "the weight, or a warning")
            check_holds(run, self._step, found, {"2.0.weight"}, warnings)
        assert [it for it in hits if it["condition"] == "tensor_overflow"] == []

    def _logged_as_unseen(self, run):
        log = "".join(it.read_text() for it in (run.dir / "log").iterdir()).splitlines()
        return [it for it in log if self._on_weights in it and "not seen" in it]


TASKS = {
    "profile": Capture(in_trace),
    "profile_all": Capture(in_trace, record_shapes=True, profile_memory=True, with_stack=True),
    "profile_modules": Capture(in_trace, with_modules=True, with_flops=True),
    "profile_plain": Capture(in_trace, export="plain"),
    "memory": Capture(in_memory, task="memory"),
    "dump_L0": Capture(in_dump, task="dump"),
    "dump_mix": Capture(in_full_dump, task="dump", dump={"level": "mix", "tensors": True}),
    "crosscheck": Capture(in_checks, task="crosscheck"),
    "watchpoint": Watchpoints(),
}
