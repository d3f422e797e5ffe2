"""The loss, as a backward pass starts from it. No module need have made it."""

from collections.abc import Callable
from typing import Any

import torch

from dyn_prof._torch import patching
from dyn_prof._torch.hooks import compiled
from dyn_prof._torch.scopes import in_backward

_Hook = Callable[[list[torch.Tensor]], None]

# One patch serves all listeners, so that they can go in any order.
_hooks: dict[object, tuple[_Hook, Callable[[], None]]] = {}
_undo: list[Callable[[], None]] = []


def follow(key: object, before: _Hook, after: Callable[[], None]) -> None:
    _hooks[key] = before, after
    if not _undo:
        # Not `backward` itself, which Dynamo, TorchScript and subclasses know by its identity.
        _undo.append(patching.patch(torch.autograd, "_engine_run_backward", _around))


def unfollow(key: object) -> None:
    _hooks.pop(key, None)
    while _undo and not _hooks:
        _undo.pop()()


def _around(roots: Any, *_: object, accumulate_grad: bool = False, **__: object) -> patching.Steps:
    hooks = []
    # `autograd.grad` and a checkpoint start from other things than a loss.
    if accumulate_grad and not in_backward() and not compiled.is_tracing():
        losses = [it for it in roots if isinstance(it, torch.Tensor)]
        hooks = list(_hooks.values()) if losses else []
    for before, _after in hooks:
        before(losses)
    yield
    for _before, after in hooks:
        after()
