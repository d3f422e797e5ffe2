"""What a dump costs a step, with its files, and what it costs before and after."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import dyn_prof
from measure import report
from models import slowdown, training_step

CASES: list[tuple[str, dict[str, Any], str]] = [
    ("small", {"level": "L0"}, "<= 1.8x"),
    ("small", {"level": "L1"}, "<= 6x"),
    ("small", {"level": "mix"}, "none"),
    ("small", {"level": "L0", "tensors": True}, "none"),
    ("wide", {"level": "L0"}, "<= 1.15x"),
]


@contextmanager
def dumping(scratch: str, options: dict[str, Any]) -> Iterator[None]:
    # A directory of its own, or each would begin by measuring all the earlier ones.
    with dyn_prof.dump(tempfile.mkdtemp(dir=scratch), **options) as dump:
        yield
    assert dump.receipt is not None
    assert (dump.receipt["outcome"], dump.receipt["warnings"]) == ("done", []), dump.receipt


def seconds(train: Callable[[], None]) -> float:
    """Of a step that follows another, and so finds the caches warm."""
    train()
    started = time.thread_time()
    train()
    dyn_prof.step()
    return time.thread_time() - started


def be_untouched(train: Callable[[], None], pipe: Connection) -> None:
    while True:
        pipe.recv()
        pipe.send(seconds(train))


def against_untouched(train: Callable[[], None], pipe: Connection) -> float:
    def ratio() -> float:
        pipe.send(None)
        theirs: float = pipe.recv()
        return seconds(train) / theirs

    return statistics.median(ratio() for _ in range(101))


def main(scratch: str) -> None:
    # The yardstick is a twin process that never joins a job, on the same core.
    train, (ours, theirs) = training_step("small"), multiprocessing.Pipe()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    fork = multiprocessing.get_context("fork")
    fork.Process(target=be_untouched, args=(train, theirs), daemon=True).start()

    dyn_prof.init(scratch)
    report("a step before a dump", against_untouched(train, ours), "x", "1.0x")
    for size, options, target in CASES:
        step = train if size == "small" else training_step(size)
        ratio, plain_ms = slowdown(size, step, partial(dumping, scratch, options))
        report(f"{size} model, dump of {options}", ratio, "x", target, f"{plain_ms:.1f} ms plain")
    report("a step after a dump", against_untouched(train, ours), "x", "1.0x")
    dyn_prof.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
