"""Regions of the job's code in which a profiler, a mode or a wait for a device is not safe.

Torch restores a thread's state as each node of a backward pass ends, which undoes whatever was
started or stopped there. And to wait for a device while a CUDA graph is captured voids the graph.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from dyn_prof import _native
from dyn_prof._torch.patching import never_compiled

_set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_capturing_graph() -> bool:
    """Whether this thread's work is going into a CUDA graph. Asking never initializes a device."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """`frame` and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def backward_callers() -> list[tuple[int, FrameType]]:
    """Each thread that may have begun this backward pass, and its outermost call of the engine.

    A device's nodes run on a thread of autograd's, while the caller waits on its own.
    """
    own, others = threading.get_ident(), sys._current_frames()
    # A frame that holds itself would keep all its callers until the next garbage collection.
    del others[own]

    def outermost(thread: int, top: FrameType) -> list[tuple[int, FrameType]]:
        frames = [it for it in frames_from(top) if "run_backward" in it.f_code.co_names]
        certain = [it for it in frames if "_execution_engine" in it.f_code.co_names]
        # A trainer may call the engine by another name, or have a `run_backward` of its own.
        return [(thread, it) for it in certain[-1:] or frames[:1]]

    return outermost(own, sys._getframe(1)) or [
        it for top in others.items() for it in outermost(*top)
    ]


def after_return(frame: FrameType, callback: Callable[..., object], *arguments: object) -> None:
    """Calls `callback` once as `frame` is freed, which is as it returns, on its own thread.

    A traceback or a debugger can keep a frame for longer, so `callback` must bear being called
    late, and on any thread.
    """
    if not isinstance(finalizer := frame.f_trace, _Finalizer):
        finalizer = frame.f_trace = _Finalizer(finalizer)
    if (callback, arguments) not in finalizer.calls:
        finalizer.calls.append((callback, arguments))


def after_operator(callback: Callable[[], object]) -> None:
    """Calls `callback` once the operator whose handler this is has returned, if there is a way.

    Only the main thread can be interrupted there. Any other waits for the operator's caller to end.
    """
    inner: list[FrameType] = []
    for frame in frames_from(sys._getframe(1)):
        if not frame.f_globals.get("__name__", "").startswith(("dyn_prof.", "torch._ops")):
            break
        inner.append(frame)
    else:
        return
    if threading.current_thread() is not threading.main_thread() or sys.gettrace():
        return after_return(frame, callback)
    caller = id(frame)

    @never_compiled
    def call_if_back() -> None:
        if id(sys._getframe(1)) == caller:
            _call_contained(callback)

    inner[-1].f_trace = _native.CallAfterFree(call_if_back)  # type: ignore[assignment]


class _Finalizer:
    """Kept as a frame's trace function, which costs nothing unless the job is being traced."""

    def __init__(self, trace: Any) -> None:
        self._trace = trace
        self.calls: list[tuple[Callable[..., object], tuple[object, ...]]] = []

    def __call__(self, frame: FrameType, event: str, argument: object) -> "_Finalizer":
        if self._trace is not None:
            self._trace = self._trace(frame, event, argument) or self._trace
        return self

    @never_compiled
    def __del__(self) -> None:
        for callback, arguments in self.calls:
            _call_contained(callback, *arguments)


@never_compiled
def _call_contained(callback: Callable[..., object], *arguments: object) -> None:
    compiler = _set_eval_frame(None)
    try:
        callback(*arguments)
    except BaseException as error:
        # Nothing can be raised from here, and an interrupt must still reach the job.
        if isinstance(error, Exception) and not _native.is_from_signal_handler(error):
            _native.log_error(f"dyn_prof has a bug; please report it: {error!r}")
        else:
            _native.raise_later(error)
    finally:
        _set_eval_frame(compiler)
