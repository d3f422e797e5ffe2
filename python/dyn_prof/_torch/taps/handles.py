"""Our hooks on the job's nodes and parameters, held so that they can be taken away again.

Nothing here refers to a tensor: a strong reference would keep it alive, and a weak one would make
`torch.utils.swap_tensors` refuse it.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle, unserializable_hook

from dyn_prof._torch.taps.names import parameters_in

_FIRST_SWEEP = 1024


class _Hooked(NamedTuple):
    """The hooks on one module's parameters."""

    contents: list[int]
    """Tells when a parameter has been replaced, or swapped with another tensor."""
    skipped: set[int]
    handles: list[RemovableHandle]
    made: set[int]
    """The ids of the parameters that had no hooks before."""


class Handles:
    """The hooks that were put in place in one step."""

    def __init__(self) -> None:
        self._all: list[RemovableHandle] = []
        self._next_sweep = _FIRST_SWEEP
        self._modules: weakref.WeakKeyDictionary[nn.Module, _Hooked] = weakref.WeakKeyDictionary()

    def add(self, handle: RemovableHandle) -> None:
        self._all.append(handle)
        # A step may make any number of graphs, and each takes its hooks with it.
        if len(self._all) >= self._next_sweep:
            self._all = [it for it in self._all if it.id in (it.hooks_dict_ref() or ())]
            self._next_sweep = _FIRST_SWEEP + 2 * len(self._all)

    def has(self, module: nn.Module, parameters: dict[str, torch.Tensor] | None) -> bool:
        """Whether the parameters of `module` are hooked, and are still `parameters`, if given."""
        hooked = self._modules.get(module)
        if hooked is None:
            return False
        return parameters is None or hooked.contents == _contents(parameters)

    def hook(
        self,
        module: nn.Module,
        skipped: set[int],
        parameters: dict[str, torch.Tensor],
        hook: Callable[[str, Any], None],
    ) -> None:
        """Has `hook` get the gradients of `parameters`, which are `parameters_in` the module."""
        hooked = self._modules[module] = _Hooked(_contents(parameters), skipped, [], set())
        for name, tensor in parameters.items():
            if tensor._backward_hooks is None:
                hooked.made.add(id(tensor))
            handle = tensor.register_hook(unserializable_hook(partial(hook, name)))
            hooked.handles.append(handle)
            self.add(handle)

    def unhook(self, module: nn.Module) -> None:
        if (hooked := self._modules.pop(module, None)) is None:
            return
        for handle in hooked.handles:
            handle.remove()
        for tensor in parameters_in(module, hooked.skipped).values():
            hooks = tensor._backward_hooks
            # A swap leaves the table in place but disconnected, and the job's later hooks would
            # never run. To assign it connects it again.
            if hooks is not None and (not hooks or id(tensor) in hooked.made) and tensor.is_leaf:
                tensor._backward_hooks = hooks or None

    def remove(self) -> None:
        for handle in self._all:
            handle.remove()
        for module in list(self._modules):
            self.unhook(module)


def _contents(parameters: dict[str, torch.Tensor]) -> list[int]:
    return [it._cdata for it in parameters.values()]
