"""What a dump costs a step, with its files, and what it costs before and after."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dyn_prof
from measure import report
from models import slowdown, training_step

CASES: list[tuple[str, dict[str, Any], str]] = [
    ("small", {"level": "L0"}, "<= 2x"),
    ("small", {"level": "L1"}, "<= 6x"),
    ("small", {"level": "mix"}, "none"),
    ("small", {"level": "L0", "tensors": True}, "none"),
    ("wide", {"level": "L0"}, "<= 1.15x"),
]


@contextmanager
def dumping(options: dict[str, Any]) -> Iterator[None]:
    with dyn_prof.dump(None, **options) as dump:
        yield
    assert dump.receipt is not None
    assert (dump.receipt["outcome"], dump.receipt["warnings"]) == ("done", []), dump.receipt


def counted(train: Callable[[], None]) -> None:
    train()
    dyn_prof.step()


def against_arithmetic(step: Callable[[], None]) -> float:
    """A step's time in units of a loop that no hook can slow, since the machine drifts."""

    def seconds(work: Callable[[], object]) -> float:
        started = time.thread_time()
        work()
        return time.thread_time() - started

    return statistics.median(
        seconds(step) / seconds(lambda: sum(range(400_000))) for _ in range(200)
    )


def main() -> None:
    train = training_step("small")
    untouched = against_arithmetic(train)
    with tempfile.TemporaryDirectory() as control:
        dyn_prof.init(control)
        before = against_arithmetic(partial(counted, train))
        for size, options, target in CASES:
            ratio, plain_ms = slowdown(size, training_step(size), partial(dumping, options))
            report(
                f"{size} model, dump of {options}", ratio, "x", target, f"{plain_ms:.1f} ms plain"
            )
        after = against_arithmetic(partial(counted, train))
        dyn_prof.shutdown()
    report("a step before a dump", before / untouched, "x", "1.0x")
    report("a step after a dump", after / untouched, "x", "1.0x")


if __name__ == "__main__":
    main()
