"""Notices that the script is about to start a profiler of its own."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dyn_prof._faults import Contained


class StartHook:
    """While installed, calls `before_start` at any of `entry_points`: a module and a name."""

    def __init__(
        self, entry_points: Sequence[tuple[object, str]], before_start: Callable[[], None]
    ) -> None:
        self._entry_points = entry_points
        self._before_start = before_start
        self._originals: list[tuple[object, str, object]] = []
        self._exempt_thread: int | None = None

    def install(self) -> None:
        for module, name in self._entry_points:
            original = getattr(module, name, None)
            if original is not None:
                self._originals.append((module, name, original))
                setattr(module, name, functools.partial(self._enter, original))

    def remove(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())

    @contextlib.contextmanager
    def exempting_this_thread(self) -> Iterator[None]:
        """For our own start, during which the script's threads must still be noticed."""
        self._exempt_thread = threading.get_ident()
        try:
            yield
        finally:
            self._exempt_thread = None

    def _enter(self, original: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        if threading.get_ident() != self._exempt_thread:
            with Contained():
                self._before_start()
        return original(*args, **kwargs)
