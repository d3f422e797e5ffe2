"""Our hooks on the job's nodes and parameters, held so that they can be taken away again.

Nothing here refers to a tensor: a strong reference would keep it alive, and a weak one would make
`torch.utils.swap_tensors` refuse it.
"""

import itertools
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle, unserializable_hook

from dyn_prof._torch import threads
from dyn_prof._torch.hooks.calls import Call
from dyn_prof._torch.hooks.names import parameters_in

_FIRST_SWEEP = 1024


class Owner:
    """The call that a module's gradients belong to, which is its first in a step."""

    __slots__ = ("absent", "call", "has_fired", "names")

    def __init__(self, names: frozenset[str], call: Call) -> None:
        self.names = names
        self.begin(call)

    def begin(self, call: Call) -> None:
        self.call, self.has_fired = call, False
        self.absent: dict[int, frozenset[str]] = {}
        """For each backward pass, the parameters whose gradients it has yet to bring."""


class _Hooked(NamedTuple):
    """The hooks on one module's parameters."""

    contents: dict[str, int]
    """Tells when a parameter has been replaced, or swapped with another tensor."""
    skipped: set[int]
    owner: Owner
    made: set[int]
    """The ids of the parameters that had no hooks before."""


class Handles:
    """The hooks that were put in place in one step."""

    def __init__(self) -> None:
        self._all: list[RemovableHandle] = []
        self._owned: dict[Owner, list[RemovableHandle]] = {}
        self._next_sweep = _FIRST_SWEEP
        self._modules: weakref.WeakKeyDictionary[nn.Module, _Hooked] = weakref.WeakKeyDictionary()

    def add(self, handle: RemovableHandle) -> None:
        self._all.append(handle)
        if len(self._all) >= self._next_sweep:
            self._sweep()

    def add_all(self, other: "Handles") -> None:
        self._all += other._all
        self._owned |= other._owned
        self._modules.update(other._hooked())
        self._sweep()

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
        owner: Owner,
        hook: Callable[[Owner, str, Any], None],
    ) -> None:
        """Has `hook` get the gradients of `parameters`, which are `parameters_in` the module."""
        hooked = self._modules[module] = _Hooked(_contents(parameters), skipped, owner, set())
        handles = self._owned[owner] = []
        for name, tensor in parameters.items():
            if tensor._backward_hooks is None:
                hooked.made.add(id(tensor))
            handles.append(tensor.register_hook(unserializable_hook(partial(hook, owner, name))))
        self._sweep()

    def take_over(
        self,
        older: "Handles",
        module: nn.Module,
        skipped: set[int],
        parameters: dict[str, torch.Tensor],
    ) -> Owner | None:
        """Keeps the last step's hooks on `parameters` if they still serve, or else removes them."""
        hooked = older._modules.get(module)
        if hooked is None:
            return None
        is_same = hooked.contents == _contents(parameters) and hooked.skipped == skipped
        # A new tensor may have the address of the last step's, and then its hooks are silent.
        handles = older._owned.get(hooked.owner)
        if not (is_same and hooked.owner.has_fired and handles and all(map(_is_in_place, handles))):
            older.unhook(module)
            return None
        self._modules[module] = older._modules.pop(module)
        self._owned[hooked.owner] = older._owned.pop(hooked.owner)
        return hooked.owner

    def unhook(self, module: nn.Module) -> None:
        if (hooked := self._modules.pop(module, None)) is None:
            return
        for handle in self._owned.pop(hooked.owner, ()):
            handle.remove()
        if threads.is_server():
            # Torch would free what another thread's backward pass may be about to call.
            return
        for tensor in parameters_in(module, hooked.skipped).values():
            hooks = tensor._backward_hooks
            # A swap leaves the table in place but disconnected, and the job's later hooks would
            # never run. To assign it connects it again.
            if hooks is not None and (not hooks or id(tensor) in hooked.made) and tensor.is_leaf:
                tensor._backward_hooks = hooks or None

    def remove(self) -> None:
        for module, _ in self._hooked():
            self.unhook(module)
        # A parameter may outlive its module.
        for handle in itertools.chain(self._all, *self._owned.values()):
            if (hooks := handle.hooks_dict_ref()) is not None:
                hooks.pop(handle.id, None)

    def _hooked(self) -> list[tuple[nn.Module, _Hooked]]:
        """A copy, since a server's other threads may change the table meanwhile."""
        modules = [module for ref in self._modules.keyrefs() if (module := ref()) is not None]
        return [(it, hooked) for it in modules if (hooked := self._modules.get(it))]

    def _sweep(self) -> None:
        """A step may make any number of graphs and modules, and each takes its hooks with it."""
        if len(self._all) + len(self._owned) >= self._next_sweep:
            self._all = list(filter(_is_in_place, self._all))
            owned = self._owned.copy().items()
            self._owned = {key: it for key, it in owned if any(map(_is_in_place, it))}
            self._next_sweep = _FIRST_SWEEP + 2 * (len(self._all) + len(self._owned))


def _is_in_place(handle: RemovableHandle) -> bool:
    return handle.id in (handle.hooks_dict_ref() or ())


def _contents(parameters: dict[str, torch.Tensor]) -> dict[str, int]:
    return {name: it._cdata for name, it in parameters.items()}
