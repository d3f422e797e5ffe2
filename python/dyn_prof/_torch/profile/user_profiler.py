"""The script's own use of torch's profiler, which always comes first.

Starting a profiler silently cancels any other, and exporting the cancelled one is a segfault. So
ours neither starts over the script's, nor is still there when the script's starts.
"""

import contextlib
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType

import torch
from torch.autograd import profiler, profiler_legacy

from dyn_prof._torch import scopes
from dyn_prof._torch.patching import wrapping

# Every profiler of torch's starts through one of these.
ENTRY_POINTS = (
    (profiler, "_prepare_profiler"),
    (profiler, "_enable_profiler"),
    (profiler_legacy, "_enable_profiler_legacy"),
)

# Calls around which torch opens a range in C++, by module and function.
_RANGED_CALLS = {
    ("torch._dynamo.eval_frame", "compile_wrapper"),
    ("torch._dynamo.eval_frame", "_fn"),
    ("torch._ops", "__call__"),
}

_references_with_no_instance = 0
# The ids of such calls' frames, for those that have outlasted the recording in which they began.
_stale_ranges: set[int] = set()


def is_profiling() -> bool:
    """Whether the script has a profiler that is recording or warming up."""
    return (
        torch.autograd._profiler_enabled()  # type: ignore[attr-defined]
        or profiler._is_profiler_enabled
        or _is_warming_up()
    )


def _is_warming_up() -> bool:
    # Torch keeps no record of a profiler in warm-up, so its instances have to be found. That
    # search takes tens of milliseconds, and each instance adds to its class's reference count.
    global _references_with_no_instance
    references = sys.getrefcount(profiler.profile)
    if references == _references_with_no_instance:
        return False
    found = [it for it in gc.get_referrers(profiler.profile) if type(it) is profiler.profile]
    if not found:
        _references_with_no_instance = references
    return any(getattr(it, "entered", False) and it.kineto_results is None for it in found)


@contextlib.contextmanager
def ending_open_ranges() -> Iterator[None]:
    """Ends the `record_function` ranges that begin within it and outlast it.

    A range points into the recording in which it began. If that was of one thread, and the range
    ends during a later recording, torch writes to freed memory. A second end does nothing.
    A range of C++'s cannot be ended, so `has_stale_range` says when no recording may start.
    """
    begun: weakref.WeakSet[profiler.record_function] = weakref.WeakSet()

    def enter(original: Callable[[object], object], it: profiler.record_function) -> object:
        begun.add(it)
        return original(it)

    older: set[int] = set()
    _follow(_ranged_calls(), older)
    with wrapping(profiler.record_function, "__enter__", enter):
        yield
    _follow([it for it in _ranged_calls() if id(it) not in older], _stale_ranges)
    for it in list(begun):
        if getattr(it, "record", None) is not None:
            torch.ops.profiler._record_function_exit._RecordFunction(it.record)


def has_stale_range() -> bool:
    return any(id(it) in _stale_ranges for it in _ranged_calls())


def _ranged_calls() -> list[FrameType]:
    # An `autograd.Function` has no frame of torch's, but turns this off for its `forward`.
    may_be_in_function = not torch._C._is_fwd_grad_enabled()
    return [
        it
        for it in scopes.frames_from(sys._getframe(1))
        if (it.f_globals.get("__name__"), it.f_code.co_name) in _RANGED_CALLS
        or (may_be_in_function and it.f_code.co_name == "forward")
    ]


def _follow(frames: list[FrameType], running: set[int]) -> None:
    for frame in frames:
        running.add(id(frame))
        scopes.after_return(frame, running.discard, id(frame))
