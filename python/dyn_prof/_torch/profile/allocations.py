"""The allocations of a server's threads, for a profiler of all threads, which records none."""

import contextlib
from collections.abc import Callable
from typing import Any

from dyn_prof._native import Capture
from dyn_prof._torch import safe_points, threads
from dyn_prof._torch.patching import wrapping
from dyn_prof._torch.profile import libtorch, user_profiler
from dyn_prof._torch.scopes import in_backward


class ServerAllocations:
    """To be made once the profiler has started, and stopped before it stops."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self._reports = capture, libtorch.allocations()
        self._until_all_left = contextlib.ExitStack()
        self._setup = threads.ThreadSetup(self._follow_thread)
        self._setup.follow_requests()
        self._enter()

    def end_step(self) -> None:
        if self._enter():
            self._capture.warn(
                "the allocations of a request were not seen: it began before the capture, or on a "
                "thread that had not stepped in it"
            )

    def stop(self) -> None:
        self._reports.stop()
        self._setup.end()
        for thread in tuple(self._setup.threads):
            safe_points.interrupt(thread, threads.leave_ended)

    def yield_to_user_profiler(self) -> None:
        """For the script's own profiler, which torch refuses on a thread that still reports."""
        if self._setup.threads:
            for module, name in user_profiler.ENTRY_POINTS:
                self._until_all_left.enter_context(wrapping(module, name, _leave_first))

    def _enter(self) -> bool:
        # Torch would undo it as the node ends.
        return not in_backward() and self._setup.enter()

    def _follow_thread(self) -> threads.Undo:
        reports = self._reports.follow_thread()

        def leave() -> None:
            if reports is not None:
                reports.close()
            if not self._setup.threads:
                self._until_all_left.close()

        return leave


def _leave_first(start_profiler: Callable[..., Any], *args: object, **kwargs: object) -> Any:
    threads.leave_ended()
    return start_profiler(*args, **kwargs)
