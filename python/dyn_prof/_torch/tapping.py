"""What the probes that work through taps share."""

import contextlib
from collections.abc import Sequence
from typing import Any

from dyn_prof import _threads
from dyn_prof._native import Capture
from dyn_prof._torch.taps import compiled
from dyn_prof._torch.taps.base import Tap
from dyn_prof._torch.taps.gradients import Grads
from dyn_prof._torch.taps.modules import Call, Listener, ModuleTap
from dyn_prof._torch.taps.operators import OperatorTap
from dyn_prof.backend import Probe


class TappingProbe(Probe):
    """Has its taps in place in the steps that it records, and in no other."""

    name = "torch"
    _is_atomic = True

    def __init__(self, capture: Capture, taps: Sequence[Tap]) -> None:
        request = capture.request
        self._capture = capture
        self._taps = taps
        self._is_eager = request[request["task"]]["force_eager"]
        self._installed = contextlib.ExitStack()
        self._is_recording = False
        self._operator_taps = [tap for tap in taps if isinstance(tap, OperatorTap)]
        # Only a thread of the job's can give itself a dispatch mode.
        self.thread_bound = bool(self._operator_taps) and not _threads.can_follow()
        if self._operator_taps and _threads.is_server():
            self._taps = [_Arrivals(capture).tap, *taps]

    def begin_step(self, step: int) -> bool:
        """Returns whether `step` is recorded."""
        raise NotImplementedError

    def start(self, step: int) -> None:
        self.step(step)

    def step(self, step: int) -> None:
        self._check()
        was_recording, self._is_recording = self._is_recording, self.begin_step(step)
        if not self._is_recording:
            self._installed.close()
        elif not was_recording:
            if self._is_eager:
                self._installed.enter_context(compiled.run_eagerly())
            for tap in self._taps:
                self._installed.callback(tap.remove)
                tap.install()

    def stop(self) -> None:
        self._check()
        self._installed.close()
        if compiled.has_run() and not self._is_eager:
            remedy = "set force_eager to see inside, which can change its numbers"
            self._capture.warn(f"{compiled.UNSEEN}; {remedy}")

    def close(self) -> None:
        # If `stop` never came, the taps must at least fall silent.
        self._installed.close()

    def _check(self) -> None:
        for tap in self._operator_taps:
            tap.check()


class CaptureListener:
    """A tap's listener whose troubles go to a capture's receipt."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def warn(self, text: str) -> None:
        self._capture.warn(text)

    def fail(self, reason: str) -> None:
        self._capture._fail(f"it could not go on: {reason}")


class _Arrivals(CaptureListener, Listener):
    """Finds a server's threads that were at work before the capture, as they call a module."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture)
        self.tap = ModuleTap("arrivals", self)
        self.tap.follows_modules_back = self.tap.follows_parameters = False

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        _threads.enter()


class Whereabouts(CaptureListener, Listener):
    """Knows which module is running, forward or backward."""

    def __init__(self, capture: Capture, key: str) -> None:
        super().__init__(capture)
        self.tap = ModuleTap(key, self)
        self._backward: list[Call] = []

    def begin_step(self) -> None:
        self._backward.clear()
        self.tap.begin_step()

    def enclosing(self, is_backward: bool) -> Call | None:
        if is_backward:
            return next(reversed(self._backward), None)
        return self.tap.current()

    def backward_begins(self, call: Call, grads: Grads) -> object:
        self._backward.append(call)
        return None

    def backward_ends(self, call: Call, begun: Any, grads: Grads) -> None:
        # On a server, another thread may have ended the step.
        with contextlib.suppress(ValueError):
            self._backward.remove(call)
