"""Torch's tables of the hooks that run around every call of a module.

`register_module_forward_hook` is not used, since its handles leave entries behind.
"""

from collections.abc import Callable
from typing import Any

from torch.nn.modules import module as registry

from dyn_prof._torch.hooks import hide_from_dynamo


def add(key: Any, before: Callable[..., None], after: Callable[..., None]) -> None:
    """`key` is a string, which tells our hooks from the job's. `after` follows an error too."""
    registry._global_forward_pre_hooks[key] = before
    registry._global_forward_hooks[key] = after
    registry._global_forward_hooks_always_called[key] = True
    hide_from_dynamo.update()


def remove(key: Any) -> None:
    registry._global_forward_pre_hooks.pop(key, None)
    registry._global_forward_hooks.pop(key, None)
    registry._global_forward_hooks_always_called.pop(key, None)
    hide_from_dynamo.update()
