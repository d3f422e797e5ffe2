"""Each way of looking at a job's tensors, as a context. The job must have called `init`."""

import contextlib
from functools import partial

import dyn_prof
from dyn_prof._torch import pause


@contextlib.contextmanager
def _watching():
    dyn_prof.watch("tensor_overflow")
    dyn_prof.watch("weight_not_changed")
    try:
        yield
    finally:
        dyn_prof.unwatch()
        dyn_prof.step()


@contextlib.contextmanager
def _seeking():
    """The hooks of `dyn-prof resume --to`, for a module that never comes."""
    pause.follow_modules(True)
    try:
        yield
    finally:
        pause.follow_modules(False)


@contextlib.contextmanager
def _recording(block, **options):
    with block(**options) as recording:
        yield
    assert recording.receipt["outcome"] == "done", recording.receipt


OBSERVERS = {
    "watch": _watching,
    "seek": _seeking,
    "check": partial(_recording, dyn_prof.crosscheck),
    **{it: partial(_recording, dyn_prof.dump, level=it) for it in ("L0", "L1", "mix")},
}
