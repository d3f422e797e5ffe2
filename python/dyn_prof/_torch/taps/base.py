"""What all taps share: they stay out of the job's way, of Dynamo's, and of forked children."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from dyn_prof import _native

_Hook = TypeVar("_Hook", bound=Callable[..., Any])
_frames: Any = torch._C._dynamo.eval_frame
_set_eval_frame = _frames.set_eval_frame
_is_compiling = torch.compiler.is_dynamo_compiling

_installed: set["Tap"] = set()
# Marks an exception with which a signal handler has ended a pause.
ENDED_A_PAUSE = "_dyn_prof_ended_a_pause"


class Tap:
    """Tells a listener what happens between `install` and `remove`, or until it fails."""

    def __init__(self, fail: Callable[[str], None]) -> None:
        self.is_live = False
        self._fail = fail

    def install(self) -> None:
        if self not in _installed:
            _installed.add(self)
            self._attach()
        self.is_live = True

    def remove(self) -> None:
        self.is_live = False
        if self in _installed:
            _installed.discard(self)
            self._detach()

    def give_up(self, error: Exception) -> None:
        """Stops listening because of `error`. If a signal handler raised that, the job gets it."""
        if ENDED_A_PAUSE in vars(error):
            raise error
        if _native.is_from_signal_handler(error):
            if not in_backward():
                raise error
            # Without our hooks, no handler would have run before the backward pass was over.
            _native.raise_later(error)
        self.is_live = False
        self._fail(f"{type(error).__name__}: {error}")

    def shielded(self, hook: Callable[..., object]) -> Callable[..., None]:
        """`hook`, made safe for torch to call. Its caller's frame is the second one out."""

        def shield(*arguments: object) -> None:
            # When Dynamo traces this into a graph, it must find nothing to do.
            if _is_compiling():
                return
            compiler = _set_eval_frame(None)
            try:
                if self.is_live:
                    hook(*arguments)
            except Exception as error:
                self.give_up(error)
                self._forget()
            finally:
                _set_eval_frame(compiler)

        return shield

    def _forget(self) -> None:
        """Lets go of what it holds for the calls that it will not see the end of."""

    def _attach(self) -> None:
        raise NotImplementedError

    def _detach(self) -> None:
        raise NotImplementedError


def never_compiled(function: _Hook) -> _Hook:
    """Has Dynamo leave the frames of `function` alone, which would use up its recompile limit."""
    if hasattr(_frames, "set_code_exec_strategy"):
        skip = _frames._FrameAction.SKIP
        _frames.set_code_exec_strategy(function.__code__, _frames._FrameExecStrategy(skip, skip))
    else:
        _frames.skip_code(function.__code__)
    return function


def tensors_in(value: object) -> list[torch.Tensor]:
    """The tensors that a bounded search finds. Those in plain containers come first."""
    plain, in_objects = _native.find_tensors(value)
    return plain + in_objects


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _remove_all() -> None:
    for tap in list(_installed):
        tap.remove()


# All shields are one piece of code.
never_compiled(Tap(print).shielded(print))
# A data loader's worker inherits hooks and modes, but none of the threads that they talk to.
os.register_at_fork(after_in_child=_remove_all)
