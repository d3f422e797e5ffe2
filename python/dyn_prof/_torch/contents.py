"""Every module and tensor that `dyn-prof inspect` can name, as it is now."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from dyn_prof._torch import pause
from dyn_prof._torch.find_models import find_models
from dyn_prof._torch.hooks.names import class_name, join, unwrapped, walk

_C: Any = torch._C
_Named = tuple[str, str, torch.Tensor | None]


class Contents(NamedTuple):
    modules: list[tuple[str, str]]
    """The path and class of each."""
    tensors: list[_Named]
    """The name and kind of each. A gradient that is None has the reason as its kind."""


def contents() -> Contents:
    found = Contents([], [])
    for prefix, model in find_models().items():
        for path, module in walk(model, prefix):
            if unwrapped(module) is module:
                found.modules.append((path, class_name(module)))
            with _C.DisableTorchFunction():
                found.tensors.extend(_own_tensors(path, module))
    found.tensors.extend((name, "activation", it) for name, it in pause.activations().items())
    return found


def _own_tensors(path: str, module: nn.Module) -> Iterator[_Named]:
    for key, parameter in module._parameters.items():
        if parameter is not None:
            yield join(path, key), "parameter", parameter
            # To ask any other tensor for its gradient is to warn.
            grad = parameter.grad if parameter.is_leaf or parameter.retains_grad else None
            kind = "gradient" if grad is not None else _why_no_gradient(parameter)
            yield join(path, key, "grad"), kind, grad
    for key, buffer in module._buffers.items():
        if buffer is not None:
            yield join(path, key), "buffer", buffer


def _why_no_gradient(parameter: torch.Tensor) -> str:
    if not parameter.requires_grad:
        return "frozen"
    return "partitioned" if vars(parameter).keys() & {"ds_tensor", "_hp_mapping"} else "cleared"
