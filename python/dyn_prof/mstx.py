"""Markers: name what the job is doing, and find it in the trace.

Outside a capture they keep nothing. Inside a `torch.compile`d function they do nothing. During a
capture they also go to NVTX on CUDA, and to torch_npu's mstx, which `stream` is for.
"""

import functools
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from dyn_prof import _native
from dyn_prof._detect import is_compiling
from dyn_prof._mirror import Mirror

__all__ = ["annotate", "mark", "range_end", "range_pop", "range_push", "range_start"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Stacks(threading.local):
    """The ids of a thread's open ranges, by their domain or their `annotate`."""

    def __init__(self) -> None:
        self._ids: dict[object, list[int]] = {}

    def push(self, key: object, range_id: int) -> int:
        ids = self._ids.setdefault(key, [])
        ids.append(range_id)
        return len(ids) - 1

    def pop(self, key: object) -> int:
        ids = self._ids.get(key)
        if not ids:
            return -1
        range_end(ids.pop())
        if not ids:
            del self._ids[key]
        return len(ids)


_stacks = _Stacks()


def mark(message: str, stream: object = None, domain: str = "default") -> None:
    """Marks this instant."""
    if not is_compiling():
        _native.mark(message, domain)
        if mirror := Mirror.current:
            mirror.mark(message, stream, domain)


def range_start(message: str, stream: object = None, domain: str = "default") -> int:
    """Begins a range, and returns its id. It may end on any thread and in any step."""
    if is_compiling():
        return 0
    range_id = _native.begin_range(message, domain)
    if mirror := Mirror.current:
        mirror.begin(range_id, message, stream, domain)
    return range_id


def range_end(range_id: int, domain: str = "default") -> None:
    """Ends the range that `range_start` began."""
    if not is_compiling():
        _native.end_range(range_id)
        if mirror := Mirror.current:
            mirror.end(range_id)


def range_push(message: str, stream: object = None, domain: str = "default") -> int:
    """Begins a range on this thread's stack for `domain`, and returns its depth, from 0."""
    return 0 if is_compiling() else _stacks.push(str(domain), range_start(message, stream, domain))


def range_pop(domain: str = "default") -> int:
    """Ends the innermost pushed range, and returns its depth, or -1 if there is none."""
    return 0 if is_compiling() else _stacks.pop(str(domain))


def annotate(message: str = "", stream: object = None, domain: str = "default") -> "_Nothing":
    """A range around a block or a function. A function's name is its default message."""
    # Older Dynamo follows a context manager only if it was made with no arguments.
    return _Nothing() if is_compiling() else _Annotation(message, stream, domain)


class _Nothing:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def __call__(self, function: Callable[_P, _T]) -> Callable[_P, _T]:
        return function


class _Annotation(_Nothing):
    def __init__(self, message: str, stream: object, domain: str) -> None:
        self._message, self._stream, self._domain = message, stream, domain

    def __enter__(self) -> None:
        if not is_compiling():
            _stacks.push(self, range_start(self._message, self._stream, self._domain))

    def __exit__(self, *exception: object) -> None:
        if not is_compiling():
            _stacks.pop(self)

    def __call__(self, function: Callable[_P, _T]) -> Callable[_P, _T]:
        message = self._message or getattr(function, "__name__", "function")
        stream, domain = self._stream, self._domain

        @functools.wraps(function)
        def annotated(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            range_id = range_start(message, stream, domain)
            try:
                return function(*args, **kwargs)
            finally:
                range_end(range_id, domain)

        return annotated
