"""Finds the job's models when no hook has seen them run. It runs none of the job's code."""

import re
from typing import Any

import torch
from torch import nn

from dyn_prof import _native
from dyn_prof._models import registered
from dyn_prof._torch.hooks import compiled
from dyn_prof._torch.hooks.names import class_name, free_prefix, unwrapped, walk

_C: Any = torch._C
# Classes that keep a running average of a model, and sometimes the model itself beside it.
_AVERAGER = re.compile(r"EMA|Ema(?![a-z])|Averaged|MovingAverage")


def find_models() -> dict[str, nn.Module]:
    """The registered models, or else the outermost live ones, by prefix and without wrappers."""
    if named := registered():
        return {prefix: unwrapped(model) for prefix, model in named}
    trained = _trained()
    with _C.DisableTorchFunction():
        ranked = sorted(_outermost(trained), key=lambda it: _priority(it, trained), reverse=True)
    found: dict[str, nn.Module] = {}
    named_tensors: set[int] = set()
    for model in ranked:
        # A loss has no tensors, and a stray handle on part of a model has none of its own.
        if not (own := _tensors(model).keys()) <= named_tensors:
            named_tensors |= own
            found[free_prefix(class_name(model), found)] = model
    return found


def _state(instance: object) -> dict[str, Any]:
    state: dict[str, Any] = object.__getattribute__(instance, "__dict__")
    return state


def _trained() -> set[int]:
    """The ids of the tensors that some optimizer updates."""
    optimizers = _native.instances_of(torch.optim.Optimizer)
    groups = (group for it in optimizers for group in _state(it).get("param_groups", ()))
    return {id(tensor) for group in groups for tensor in group.get("params", ())}


def _outermost(trained: set[int]) -> list[nn.Module]:
    # One whose `__init__` has not run is no module yet.
    live = [it for it in _native.instances_of(nn.Module) if "_modules" in _state(it)]
    live = [
        it for it in live if not (isinstance(it, torch.fx.GraphModule) and compiled.is_in_use())
    ]
    held = {
        id(child)
        for parent in live
        for child in parent._modules.values()
        if child is not None and not (_is_averager(parent) and _tensors(child).keys() & trained)
    }
    return [unwrapped(it) for it in live if id(it) not in held]


def _is_averager(module: nn.Module) -> bool:
    return bool(_AVERAGER.search(type(module).__name__))


def _tensors(model: nn.Module) -> dict[int, torch.Tensor]:
    tables = (table for _, it in walk(model) for table in (it._parameters, it._buffers))
    return {id(it): it for table in tables for _, it in table.items() if it is not None}


def _size(tensor: torch.Tensor) -> int:
    """ZeRO-3 leaves a parameter empty."""
    size: int = _state(tensor).get("ds_numel", tensor.numel())
    return size


def _priority(model: nn.Module, trained: set[int]) -> tuple[int, ...]:
    """The greatest has no prefix. Gradients stand in for an optimizer that updates copies."""
    tensors = _tensors(model).values()
    return (
        sum(_size(it) for it in tensors if id(it) in trained),
        not _is_averager(model),
        any(it.is_leaf and it.grad is not None for it in tensors),
        any(it.requires_grad for it in tensors),
        sum(map(_size, tensors)),
        _state(model).get("training", False),
    )
