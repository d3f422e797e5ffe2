"""Copies of what a step changes even without its gradients, for a job that is ended after a hit.

A forward pass moves a normalization's running statistics. LBFGS moves the weights between the
calls of its closure, and since ranks must call that equally often, it cannot be cut short. An
optimizer from elsewhere may do anything.
"""

import weakref
from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils._python_dispatch import _disable_current_modes

from dyn_prof._torch.tensors import tensors_in

_SMALL_BYTES = 1 << 30

# By the id of each owner: a reference to it, and what puts it back. An entry ends with its owner.
_saved: dict[int, tuple["weakref.ref[Any]", Callable[[Any], None]]] = {}


def save_statistics(module: nn.Module) -> None:
    """Saves a normalization's buffers, unless they are saved."""
    if id(module) in _saved:
        return
    copies = {name: _copy(it) for name, it in module._buffers.items() if _is_plain(it)}

    def put_back(module: nn.Module) -> None:
        for name, copy in copies.items():
            _overwrite(module._buffers[name], copy)

    _save(module, put_back)


def save_optimizer(optimizer: Optimizer) -> None:
    """Saves its weights and state, unless they are saved."""
    if id(optimizer) in _saved:
        return
    parameters = _parameters_of(optimizer)
    weights = [_copy(it) for it in parameters]
    states = {key: _copy_state(it) for key, it in optimizer.state.items()}

    def put_back(optimizer: Optimizer) -> None:
        for parameter, weight in zip(parameters, weights, strict=True):
            _overwrite(parameter, weight)
        optimizer.state.clear()
        optimizer.state.update((key, _copy_state(it)) for key, it in states.items())

    _save(optimizer, put_back)


def is_small(optimizer: Optimizer) -> bool:
    """Whether there is surely room for a copy."""
    states = [it for state in optimizer.state.values() for it in tensors_in(state)]
    tensors = _parameters_of(optimizer) + states
    return sum(it.numel() * it.element_size() for it in tensors) <= _SMALL_BYTES


def has(owner: object) -> bool:
    return id(owner) in _saved


def drop(owner: object) -> None:
    _saved.pop(id(owner), None)


def restore() -> None:
    """Puts back all that is saved. It stays saved."""
    for reference, put_back in list(_saved.values()):
        if (owner := reference()) is not None:
            put_back(owner)


def forget() -> None:
    _saved.clear()


def _save(owner: object, put_back: Callable[[Any], None]) -> None:
    key = id(owner)
    _saved[key] = weakref.ref(owner, lambda _: _saved.pop(key, None)), put_back


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [it for group in optimizer.param_groups for it in group["params"]]


def _copy_state(state: Any) -> Any:
    """LBFGS never writes to the tensors in its lists, which are far larger than its weights."""
    if not isinstance(state, dict):
        return state
    lists = {key: list(it) for key, it in state.items() if isinstance(it, list)}
    tensors = {key: _copy(it) for key, it in state.items() if isinstance(it, torch.Tensor)}
    return state | lists | tensors


def _is_plain(tensor: object) -> TypeGuard[torch.Tensor]:
    return type(tensor) is torch.Tensor and not torch._C._are_functorch_transforms_active()


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    with _disable_current_modes():
        return tensor.detach().clone()


def _overwrite(tensor: Any, copy: torch.Tensor) -> None:
    with _disable_current_modes():
        # Through `data`, or a backward pass that has saved the tensor would raise.
        tensor.data.copy_(copy)
