"""What a local operator check costs a step, with its reruns, comparisons and files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import dyn_prof
from measure import report
from models import slowdown, training_step


@contextmanager
def checking() -> Iterator[None]:
    with dyn_prof.crosscheck() as check:
        yield
    assert check.receipt is not None
    assert (check.receipt["outcome"], check.receipt["mismatches"]) == ("done", []), check.receipt


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as control:
        dyn_prof.init(control)
        ratio, plain_ms = slowdown("small", training_step("small"), checking)
        report("small model, checked locally", ratio, "x", "<= 15x", f"{plain_ms:.1f} ms plain")
        dyn_prof.shutdown()
