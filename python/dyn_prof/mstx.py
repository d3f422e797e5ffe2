"""Markers: name what the job is doing, and find it in the trace.

Outside a capture they keep nothing. Inside a `torch.compile`d function they do nothing. `stream`
is for torch_npu, whose parameters these have.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from dyn_prof import _native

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


def _is_compiling() -> bool:
    """Whether Dynamo is tracing this call. A native one would break its graph."""
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()  # type: ignore[union-attr]


def mark(message: str, stream: object = None, domain: str = "default") -> None:
    """Marks this instant."""
    if not _is_compiling():
        _native.mark(message, domain)


def range_start(message: str, stream: object = None, domain: str = "default") -> int:
    """Begins a range, and returns its id. It may end on any thread and in any step."""
    return 0 if _is_compiling() else _native.begin_range(message, domain)


def range_end(range_id: int, domain: str = "default") -> None:
    """Ends the range that `range_start` began."""
    if not _is_compiling():
        _native.end_range(range_id)


def range_push(message: str, stream: object = None, domain: str = "default") -> int:
    """Begins a range on this thread's stack for `domain`, and returns its depth, from 0."""
    return 0 if _is_compiling() else _stacks.push(str(domain), range_start(message, stream, domain))


def range_pop(domain: str = "default") -> int:
    """Ends the innermost pushed range, and returns its depth, or -1 if there is none."""
    return 0 if _is_compiling() else _stacks.pop(str(domain))


class annotate:
    """A range around a block or a function. A function's name is its default message."""

    def __init__(self, message: str = "", stream: object = None, domain: str = "default") -> None:
        self._message, self._stream, self._domain = message, stream, domain

    def __enter__(self) -> "annotate":
        if not _is_compiling():
            _stacks.push(self, range_start(self._message, self._stream, self._domain))
        return self

    def __exit__(self, *exception: object) -> None:
        if not _is_compiling():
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
