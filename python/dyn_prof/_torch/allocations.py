"""The allocations of a server's threads, for a profiler of all threads, which records none."""

import time

from dyn_prof import _threads
from dyn_prof._native import Allocations, Capture
from dyn_prof._torch import deferring
from dyn_prof._torch.taps.base import in_backward

# For a report that was under way on another thread as they were stopped. One takes microseconds.
_LAST_REPORT_S = 0.25


class ServerAllocations:
    """To be made once the profiler has started, and stopped before it stops."""

    def __init__(self, capture: Capture, functions: Allocations) -> None:
        self._capture, self._functions = capture, functions
        self._quiet_at = 0.0
        self._switch(True)
        self._following = _threads.Following(lambda: functions.follow_thread().close)
        self._following.follow_requests()
        self._enter()

    def end_step(self) -> None:
        if self._enter():
            self._capture.warn(
                "the allocations of a request were not seen: it began before the capture, or on a "
                "thread that had not stepped in it"
            )

    def stop(self) -> None:
        self._following.end()
        self._switch(False)
        for thread in tuple(self._following.threads):
            self._quiet_at = time.monotonic() + _LAST_REPORT_S
            deferring.interrupt(thread, _threads.leave_ended)

    def wait_until_quiet(self) -> None:
        time.sleep(max(self._quiet_at - time.monotonic(), 0))

    def _enter(self) -> bool:
        # Torch would undo it as the node ends.
        return not in_backward() and self._following.enter()

    def _switch(self, is_on: bool) -> None:
        own = self._functions.follow_thread()
        try:
            own.switch_all(is_on)
        finally:
            own.close()
