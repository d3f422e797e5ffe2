"""For scripts that make their own requests, and check the answers from inside the job."""

import json
import os
import sys
import time
from pathlib import Path

import dyn_prof

sys.path.append(str(Path(__file__).parents[1] / "support"))
from harness import TIMEOUT_S, ask, read_trace

_seen = set()


def begin(**request):
    """Starts a capture in this step, and returns its id."""
    Path("request.json").write_text(json.dumps(request))
    dyn_prof.start("request.json")
    return dyn_prof.status()["capture"]


def ask_for_step(start_step, *flags):
    """Asks for a profile with the command, and returns its id once this rank has heard."""
    id = ask("profile", os.environ["DIR"], "--no-wait", "--start-step", start_step, *flags)["id"]
    while id not in dyn_prof.status()["owes"]:
        time.sleep(0.01)
    return id


def receipt_of(id):
    return json.loads(Path(os.environ["DIR"], "captures", id, "rank0.receipt.json").read_text())


def events_in(receipt, **fields):
    """The events of its trace that have these fields."""
    return [it for it in read_trace(receipt)["traceEvents"] if fields.items() <= it.items()]


def step_until(condition, train=lambda: None):
    deadline = time.monotonic() + TIMEOUT_S / 2
    while not condition():
        assert time.monotonic() < deadline, dyn_prof.status()
        train()
        dyn_prof.step()
        time.sleep(0.001)


def settle(train=lambda: None):
    """Steps until nothing is owed, and returns the one receipt that is new."""
    step_until(lambda: not dyn_prof.status()["owes"], train)
    [path] = set(Path(os.environ["DIR"]).glob("captures/*/*.receipt.json")) - _seen
    _seen.add(path)
    return json.loads(path.read_text())


def capture(train=lambda: None, **request):
    begin(**request)
    return settle(train)


def names_in(receipt):
    """The names of the events of a capture, which must be done."""
    assert receipt["outcome"] == "done", receipt
    return {event["name"] for event in read_trace(receipt)["traceEvents"]}


def check_failed(receipt, reason):
    assert (receipt["outcome"], receipt["files"]) == ("failed", []), receipt
    assert reason in receipt["reason"], receipt
