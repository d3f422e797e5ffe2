"""Skips the optimizers' updates in a job that is ended after a hit.

Torch's optimizers leave a parameter that has no gradient alone, and its state too. So the gradients
are hidden for the length of each step. What that does not cover is rolled back.
"""

import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim import LBFGS
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from dyn_prof import _native
from dyn_prof._torch import rollback
from dyn_prof._torch.hooks import compiled
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.scopes import after_return, frames_from

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_Hidden = list[tuple[torch.Tensor, torch.Tensor]]

_CLOSURE_TIMEOUT_S = 1.0

# Each step that is running, the outermost first, with the parameters and gradients that it hides.
_steps: list[tuple[Optimizer, _Hidden]] = []
# The ids of optimizers that were found in their closures, until those return.
_unhidden: set[int] = set()


class _UpdateHooks(Hooks):
    """Its hooks change the guards of a compiled step, so Dynamo traces them into a new one."""

    def _attach(self) -> None:
        self._handles = [
            register_optimizer_step_post_hook(_after_step),
            register_optimizer_step_pre_hook(_before_step),
        ]
        _catch_steps_under_way()

    def _detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        while _steps:
            _restore_gradients(_steps.pop()[1])
        rollback.restore()
        rollback.forget()
        _unhidden.clear()


def save_state(module: torch.nn.Module, is_outermost: bool) -> None:
    """Saves what the step is about to change and a skipped update would not keep as it is."""
    for part in module.modules() if compiled.holds(module) else (module,):
        if part.training and "running_mean" in part._buffers:
            rollback.save_statistics(part)
    if is_outermost:
        for frame in frames_from(sys._getframe(1)):
            is_its = frame.f_globals.get("__name__") == LBFGS.__module__
            if is_its and isinstance(optimizer := _stepping_with_closure(frame), LBFGS):
                rollback.save_optimizer(optimizer)


def forget_state() -> None:
    """Ends a step, whose changes stand unless it is being skipped."""
    if hooks.is_live:
        _roll_back()
    else:
        rollback.forget()


def _before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
    hidden: _Hidden = []
    _steps.append((optimizer, hidden))
    _prepare_to_roll_back(optimizer, hidden)
    is_saved = not torch.compiler.is_compiling() and rollback.has(optimizer)
    if is_saved or isinstance(optimizer, LBFGS):
        return args, kwargs
    if callable(kwargs.get("closure")):
        kwargs = {**kwargs, "closure": _then_hiding(kwargs["closure"], optimizer, hidden)}
    elif len(args) > 1 and callable(args[1]):
        args = (args[0], _then_hiding(args[1], optimizer, hidden), *args[2:])
    else:
        _hide_gradients(optimizer, hidden)
    return args, kwargs


def _save_unless_plain(optimizer: Optimizer, hidden: _Hidden) -> None:
    """An optimizer that is not torch's may need its gradients, so it gets zeros."""
    if isinstance(optimizer, LBFGS):
        rollback.save_optimizer(optimizer)
    elif not _is_torchs(optimizer) and rollback.is_small(optimizer):
        rollback.save_optimizer(optimizer)
        _hide_gradients(optimizer, hidden)
        _restore_gradients([(parameter, torch.zeros_like(grad)) for parameter, grad in hidden])


def _is_torchs(optimizer: Optimizer) -> bool:
    return type(optimizer).step.__module__.startswith("torch.")


def _then_hiding(closure: Any, optimizer: Optimizer, hidden: _Hidden) -> Callable[..., Any]:
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        _restore_gradients(hidden)
        loss = closure(*args, **kwargs)
        _hide_gradients(optimizer, hidden)
        return loss

    return evaluate


def _after_step(optimizer: Optimizer, *_: object) -> None:
    for index in range(len(_steps) - 1, -1, -1):
        if _steps[index][0] is optimizer:
            # The job may go on to log them.
            _restore_gradients(_steps.pop(index)[1])
            break
    _end_update(optimizer)


def _hide_gradients(optimizer: Optimizer, hidden: _Hidden) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:
                hidden.append((parameter, parameter.grad))
                parameter.grad = None


def _restore_gradients(hidden: _Hidden) -> None:
    while hidden:
        parameter, grad = hidden.pop()
        # Torch refuses any other, which a sharded model may have put there behind its back.
        if grad.shape == parameter.shape and grad.dtype == parameter.dtype:
            parameter.grad = grad


def _catch_steps_under_way() -> None:
    """A step with a closure may be past its hooks: that is where it waits for other ranks."""
    end = time.monotonic() + _CLOSURE_TIMEOUT_S
    for thread in set(sys._current_frames()) - {threading.get_ident()}:
        while not _catch_step(sys._current_frames().get(thread)) and time.monotonic() < end:
            time.sleep(0.001)


def _catch_step(top: FrameType | None) -> bool:
    """Returns False if the thread is in an optimizer's step but not in its closure, as yet."""
    frames = list(frames_from(top))
    depth = next((at for at, frame in enumerate(frames) if _runs_hooks(frame)), None)
    if depth is None:
        return True
    for at, frame in enumerate(frames[:depth]):
        if (optimizer := _stepping_with_closure(frame)) is None:
            continue
        if isinstance(optimizer, LBFGS):
            rollback.save_optimizer(optimizer)
        elif all(it.f_globals.get("__name__", "").startswith("torch.") for it in frames[:at]):
            return False  # A step calls helpers too, but only its closure runs the job's code.
        else:
            _hide_after(frames[at - 1], optimizer)
        return True
    return False


def _hide_after(closure: FrameType, optimizer: Optimizer) -> None:
    """A traceback can keep that frame past the update, so a copy is kept if there is room."""
    hidden: _Hidden = []
    _steps.append((optimizer, hidden))
    _unhidden.add(id(optimizer))
    if rollback.is_small(optimizer):
        rollback.save_optimizer(optimizer)

    def hide() -> None:
        if id(optimizer) in _unhidden:
            _unhidden.discard(id(optimizer))
            _hide_gradients(optimizer, hidden)
            if _is_torchs(optimizer):
                rollback.drop(optimizer)

    after_return(closure, hide)


def _finish_step(optimizer: Optimizer) -> None:
    if id(optimizer) in _unhidden and not rollback.has(optimizer):
        _native.log_error("the update was applied: a traceback kept the frame of its closure")
    _unhidden.discard(id(optimizer))
    rollback.restore()


def _runs_hooks(frame: FrameType) -> bool:
    """Whether it is torch's wrapper of a step, or a part of that which Dynamo has rewritten."""
    is_torchs = frame.f_globals.get("__name__") == Optimizer.__module__
    return is_torchs and "wrapper" in frame.f_code.co_name


def _stepping_with_closure(frame: FrameType) -> Optimizer | None:
    """The optimizer whose step `frame` is, if that was given a closure."""
    # To read the locals of any other frame would keep them alive.
    if "step" not in frame.f_code.co_name or "closure" not in frame.f_code.co_varnames:
        return None
    optimizer, closure = map(frame.f_locals.get, ("self", "closure"))
    return optimizer if isinstance(optimizer, Optimizer) and closure is not None else None


hooks = _UpdateHooks(lambda why: _native.log_error(f"cannot skip the optimizer's update: {why}"))
_prepare_to_roll_back = hooks.contained(_save_unless_plain)
_end_update = hooks.contained(_finish_step)
_roll_back = hooks.contained(rollback.restore)
