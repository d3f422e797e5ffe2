"""What dumps and operator checks share: a probe that installs hooks, and its listeners."""

import contextlib
from collections.abc import Sequence
from typing import Any

from dyn_prof._native import Capture
from dyn_prof._torch import threads
from dyn_prof._torch.hooks import compiled
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.hooks.calls import Call, Grads, Listener
from dyn_prof._torch.hooks.modules import ModuleHooks
from dyn_prof._torch.hooks.operators import OperatorHooks
from dyn_prof.backend import Probe


class HookProbe(Probe):
    """Has its hooks in place in the steps that it records, and in no other."""

    name = "torch"
    _is_atomic = True

    def __init__(self, capture: Capture, hook_sets: Sequence[Hooks]) -> None:
        request = capture.request
        self._capture = capture
        self._hook_sets = hook_sets
        self._is_eager = request[request["task"]]["force_eager"]
        self._installed = contextlib.ExitStack()
        self._is_recording = False
        self._operator_hooks = [hooks for hooks in hook_sets if isinstance(hooks, OperatorHooks)]
        # Only a thread of the job's can give itself a dispatch mode.
        self.thread_bound = bool(self._operator_hooks) and not threads.can_follow()
        if self._operator_hooks and threads.is_server():
            self._hook_sets = [_ThreadFinder(capture).hooks, *hook_sets]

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
            for hooks in self._hook_sets:
                self._installed.callback(hooks.remove)
                hooks.install()

    def stop(self) -> None:
        self._check()
        self._installed.close()
        if compiled.has_run() and not self._is_eager:
            remedy = "set force_eager to see inside, which can change its numbers"
            self._capture.warn(f"{compiled.UNSEEN}; {remedy}")

    def close(self) -> None:
        # If `stop` never came, the hooks must at least do nothing more.
        self._installed.close()

    def _check(self) -> None:
        for hooks in self._operator_hooks:
            hooks.check()


class CaptureListener:
    """A listener whose warnings and failures go to a capture's receipt."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def warn(self, text: str) -> None:
        self._capture.warn(text)

    def fail(self, reason: str) -> None:
        self._capture._fail(f"it could not go on: {reason}")


class _ThreadFinder(CaptureListener, Listener):
    """Finds a server's threads that were at work before the capture, as they call a module."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture)
        self.hooks = ModuleHooks("threads", self)
        self.hooks.follows_backward = self.hooks.follows_parameters = False

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        threads.enter()


class ModuleTracker(CaptureListener, Listener):
    """Knows which module is running, forward or backward."""

    def __init__(self, capture: Capture, key: str) -> None:
        super().__init__(capture)
        self.hooks = ModuleHooks(key, self)
        # The calls whose backward passes are running, each with its pass.
        self._backward: dict[Call, int] = {}

    def begin_step(self) -> None:
        self._backward.clear()
        self.hooks.begin_step()

    def enclosing(self, is_backward: bool) -> Call | None:
        if is_backward:
            latest_first = reversed(self._backward.copy().items())
            return next((it for it, own in latest_first if own == it.backward_pass()), None)
        return self.hooks.current()

    def backward_begins(self, call: Call, grads: Grads) -> object:
        self._backward[call] = call.backward_pass()
        return None

    def backward_ends(self, call: Call, begun: Any, grads: Grads) -> None:
        self._backward.pop(call, None)
