"""Sets up torch's thread-local state on every thread that serves a job's steps.

A thread can be given a dispatch mode, or be made to report its allocations, only by itself. It does
that as it begins a request or ends a step, and undoes it as the request or the thread ends.
`--step-on` uses this in jobs without torch too, so what needs torch is imported late.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Container
from typing import Any

from dyn_prof import _native
from dyn_prof._faults import Contained

Undo = Callable[[], None]

has_step_function = False
"""Whether `--step-on` says where each request begins."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.undo: dict[ThreadSetup, Undo] = {}


_thread = _Thread()
_setups: list["ThreadSetup"] = []
os.register_at_fork(after_in_child=_setups.clear)


def can_follow() -> bool:
    """Whether a capture that starts on this thread can get to the job's."""
    return has_step_function or not _native.is_own_thread()


def is_server() -> bool:
    """Whether the next step may come from another thread than this. A main thread keeps them."""
    return not _works_for_main_thread() and can_follow()


def _works_for_main_thread() -> bool:
    """Autograd runs a device's nodes on a thread of its own, while their caller waits."""
    main = threading.main_thread()
    if threading.current_thread() is main:
        return True
    from dyn_prof._torch import scopes

    return scopes.in_backward() and [it for it, _ in scopes.backward_callers()] == [main.ident]


def is_jobs_second() -> bool:
    """Whether the job started this thread, which is then neither the main one nor autograd's."""
    return type(threading.current_thread()).__name__ not in ("_MainThread", "_DummyThread")


class ThreadSetup:
    """Calls `set_up` on each such thread until it ends, and later what that returned."""

    def __init__(self, set_up: Callable[[], Undo]) -> None:
        self._set_up = set_up
        self._patches: contextlib.ExitStack | None = None
        self.threads: set[int] = set()
        """The native ids of those that are set up."""
        _setups.append(self)

    def enter(self) -> bool:
        """Sets this thread up. Returns whether that was still to do."""
        if self in _thread.undo or self not in _setups or _native.is_own_thread():
            return False
        leave_ended()
        self.threads.add(threading.get_native_id())
        _thread.undo[self] = self._set_up()
        _leave_with_thread()
        return True

    def follow_requests(self) -> None:
        """Takes each new thread, and each task of a pool, for a request."""
        from dyn_prof._torch.patching import wrapping

        if self._patches is not None or has_step_function:
            return
        self._patches = patches = contextlib.ExitStack()
        patches.enter_context(wrapping(threading.Thread, "start", _start_as_request))
        if pools := sys.modules.get("concurrent.futures.thread"):
            patches.enter_context(wrapping(pools._WorkItem, "run", _run_as_request))

    def end(self) -> None:
        if self in _setups:
            _setups.remove(self)
        if self._patches is not None:
            self._patches.close()
        leave_ended()


def enter() -> None:
    """A request begins on this thread."""
    for setup in tuple(_setups):
        with Contained("a request was not seen"):
            setup.enter()


def leave(kept: Container[ThreadSetup] = ()) -> None:
    """This thread may have no more to do for a long time."""
    for setup in tuple(_thread.undo):
        if setup not in kept and (undo := _thread.undo.pop(setup, None)):
            setup.threads.discard(threading.get_native_id())
            with Contained("dyn_prof has a bug; please report it"):
                undo()


def leave_ended() -> None:
    leave(kept=_setups)


def _run_as_request(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    enter()
    try:
        return run(*args, **kwargs)
    finally:
        leave()


def _start_as_request(start: Callable[[Any], None], thread: Any) -> None:
    def run(original: Callable[[], None]) -> None:
        vars(thread).pop("run", None)
        _run_as_request(original)

    thread.run = functools.partial(run, thread.run)
    start(thread)


def _leave_with_thread() -> None:
    """Or torch would free what the thread has after Python has let go of it."""
    from dyn_prof._torch import scopes

    frames = list(scopes.frames_from(sys._getframe(1)))
    if len(frames) > 2 and frames[-2].f_code.co_name == "_bootstrap_inner":
        scopes.after_return(frames[-3], _leave_on, threading.get_native_id())


def _leave_on(thread: int) -> None:
    if thread == threading.get_native_id():
        leave()
