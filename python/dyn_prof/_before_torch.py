"""Lets the first step be seen in a script that calls `init` before it imports torch.

To import torch for it could change the job, which may yet set the variables that torch reads.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from dyn_prof._faults import Contained
from dyn_prof.backend import Probe

# What is to be done once torch is there. None, except within `init`.
_calls: list[Callable[[], None]] | None = None


@contextlib.contextmanager
def joining() -> Iterator[None]:
    global _calls
    calls: list[Callable[[], None]] = []
    _calls = calls
    try:
        yield
    finally:
        _calls = None
    if calls:
        from _dyn_prof_start import after_import

        thread = threading.get_ident()
        after_import("torch", lambda _: _run_deferred(calls, thread))


def defer(call: Callable[[], None]) -> bool:
    """Has `call` made once torch is imported, and says so, if `init` has come before that."""
    if _calls is None or "torch" in sys.modules:
        return False
    _calls.append(call)
    return True


def _run_deferred(calls: list[Callable[[], None]], thread: int) -> None:
    # What torch keeps for each thread would be given to one that does not train.
    if thread == threading.get_ident():
        with Contained("the first step was not seen"):
            for call in calls:
                call()


class PlaceholderProbe(Probe):
    """Holds the place of a probe of tensors, and fails if none has taken it by the step's end."""

    name = "torch"

    def step(self, step: int) -> None:
        self.stop()

    def stop(self) -> None:
        raise RuntimeError(
            "this task looks at PyTorch's tensors, and the job has not imported torch"
        )
