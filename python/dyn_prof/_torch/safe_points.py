"""Calls the core on the job's own thread, at the next place where a probe may be driven."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from dyn_prof import _native
from dyn_prof._torch import scopes
from dyn_prof._torch.patching import wrapping
from dyn_prof._torch.scopes import in_backward

_waiting_for_graph = contextlib.ExitStack()


def defer(callback: Callable[[], object] = _native.poll_capture) -> str | None:
    """If this thread is at an unsafe place, names it, and has `callback` called after that."""
    if in_backward():
        for thread, frame in scopes.backward_callers():
            scopes.after_return(frame, _if_safe_on, thread, callback)
        return "a backward pass"
    if scopes.is_capturing_graph():
        _waiting_for_graph.close()
        after = functools.partial(_end_capture, callback)
        _waiting_for_graph.enter_context(wrapping(torch.cuda.CUDAGraph, "capture_end", after))
        return "a CUDA graph's capture"
    _waiting_for_graph.close()
    return None


def interrupt(
    native_id: int, callback: Callable[[], object] = _native.poll_capture_or_raise
) -> None:
    """Has that thread call `callback`: at once if it is the main one, else as a call returns."""
    if native_id == os.getpid():
        return _native.call_on_main_thread(callback)
    thread = next((it for it in threading.enumerate() if it.native_id == native_id), None)
    if thread and thread.ident and (frame := sys._current_frames().get(thread.ident)):
        scopes.after_return(frame, _if_safe_on, thread.ident, callback)


def _if_safe_on(thread: int, callback: Callable[[], object]) -> None:
    if threading.get_ident() == thread and defer(callback) is None:
        callback()


def _end_capture(callback: Callable[[], object], original: Any, graph: object) -> None:
    _waiting_for_graph.close()
    original(graph)
    callback()
