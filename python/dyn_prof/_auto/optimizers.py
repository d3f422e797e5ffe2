"""Tells the core of every optimizer and update. It decides which of them end a step."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from dyn_prof import _auto, _native
from dyn_prof._frameworks import is_compiling

_updates = _native.Updates()


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


def install() -> None:
    if not _auto.is_wanted():
        return
    optimizer: Any = torch.optim.Optimizer
    patch_class = optimizer._patch_step_function

    # Torch calls this for each optimizer that is made or loaded. Its own step hooks run inside a
    # profiler range, where a capture can neither start nor stop cleanly.
    @functools.wraps(patch_class)
    def patch_class_and_count(self: Any) -> None:
        patch_class(self)
        _updates.add(id(self))
        if not hasattr(type(self).step, "_dyn_prof_counts"):
            type(self).step = _counting(type(self).step, lambda own, *_, **__: own)

    optimizer._patch_step_function = patch_class_and_count
    # A scaler that finds an infinity never calls the optimizer.
    scaler: Any = torch.amp.GradScaler
    scaler.step = _counting(scaler.step, lambda _, optimizer=None, *__, **___: optimizer)
    _auto.begin()


def _counting(step: Callable[..., Any], optimizer_of: Callable[..., object]) -> Callable[..., Any]:
    @functools.wraps(step)
    def counted(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() and _graph_must_be_whole():
            return step(*args, **kwargs)
        _enter(optimizer_of(*args, **kwargs))
        try:
            result = step(*args, **kwargs)
        finally:
            _leave()
        _complete()
        return result

    counted._dyn_prof_counts = True  # type: ignore[attr-defined]
    return counted


def _graph_must_be_whole() -> bool:
    """Whether the graph break that counting needs would raise, as under `fullgraph=True`."""
    try:
        from torch._dynamo.symbolic_convert import InstructionTranslator

        tracer = InstructionTranslator.current_tx()
        return bool(tracer.one_graph or getattr(tracer, "error_on_graph_break", False))
    except Exception:
        return True


# What `torch.compiler.assume_constant_result` does, without importing Dynamo: run it, not trace it.
_graph_must_be_whole._dynamo_marked_constant = True  # type: ignore[attr-defined]


@torch._disable_dynamo  # type: ignore[attr-defined]
def _enter(optimizer: object) -> None:
    if _updates.begin(id(optimizer), _nesting.depth > 0):
        _auto.step()
    _nesting.depth += 1


@torch._disable_dynamo  # type: ignore[attr-defined]
def _leave() -> None:
    _nesting.depth -= 1


@torch._disable_dynamo  # type: ignore[attr-defined]
def _complete() -> None:
    if _nesting.depth == 0 and _updates.end():
        _auto.step()
