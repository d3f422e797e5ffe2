"""Joins the job as its first step begins, if what was saved before the start asks to see that.

A launcher or a loader's worker may build the model and its optimizer too, but it trains neither. So
the first step begins with the first call of a module or of compiled code that can be trained.
"""

import contextlib
import functools
import sys
from typing import Any

import torch

from dyn_prof import _auto, _native
from dyn_prof._auto import trainers
from dyn_prof._detect import is_compiling

_patches = contextlib.ExitStack()
_is_waiting = False
_unasked_step: int | None = None


def expect() -> None:
    """To be called once there is something to train."""
    global _is_waiting, _unasked_step
    if _is_waiting or not _auto.is_waiting() or (step := _auto.current_step()) == _unasked_step:
        return
    if not _native.is_step_asked_for(step):
        _unasked_step = step
        return
    from dyn_prof._torch.patching import replace

    call = torch.nn.Module.__call__

    # Not a hook, since the hooks that joining adds would miss the call that is under way.
    @functools.wraps(call)
    def call_module(*args: Any, **kwargs: Any) -> Any:
        if not is_compiling():
            _join_if_training()
        return call(*args, **kwargs)

    _is_waiting = True
    _patches.callback(replace(torch.nn.Module, "__call__", call_module))
    scalers: list[type] = [torch.amp.GradScaler, *torch.amp.GradScaler.__subclasses__()]
    for scaler in scalers:
        look_up_late(scaler, "scale")
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    if switch := getattr(dynamo, "_maybe_set_eval_frame", None):

        def switch_compiler(compiler: object) -> Any:
            if compiler:
                _join_if_training()
            return switch(compiler)

        _patches.callback(replace(dynamo, "_maybe_set_eval_frame", switch_compiler))


def look_up_late(owner: type, name: str) -> None:
    """In `scaler.scale(model(x))` the method is looked up before joining can put a hook on it."""
    if not _is_waiting or name not in vars(owner):
        return
    from dyn_prof._torch.patching import replace

    original, is_gone = getattr(owner, name), False

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (getattr(owner, name) if is_gone else original)(*args, **kwargs)

    def remove() -> None:
        nonlocal is_gone
        is_gone = vars(owner)[name] is call
        undo()

    undo = replace(owner, name, call)
    _patches.callback(remove)


def _join_if_training() -> None:
    global _is_waiting
    from dyn_prof._torch.hooks import compiled

    if not _is_waiting or torch.compiler.is_compiling() or compiled.is_tracing():
        return
    is_training = torch.is_grad_enabled() and not trainers.is_running()
    if not _auto.is_waiting() or (is_training and not _auto.is_worker_process()):
        _is_waiting = False
        _patches.close()
        _auto.join()
