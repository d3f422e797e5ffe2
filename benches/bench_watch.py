"""What `tensor_overflow` on every module costs a step."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import dyn_prof
from measure import report
from models import slowdown, training_step


@contextmanager
def watching() -> Iterator[None]:
    assert dyn_prof.watch("tensor_overflow")
    yield
    dyn_prof.unwatch()


def main() -> None:
    for size, target in ("small", "<= 1.4x"), ("wide", "<= 1.1x"):
        ratio, plain_ms = slowdown(size, training_step(size), watching)
        report(f"{size} model, tensor_overflow", ratio, "x", target, f"{plain_ms:.1f} ms plain")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as control:
        dyn_prof.init(control)
        main()
        dyn_prof.shutdown()
