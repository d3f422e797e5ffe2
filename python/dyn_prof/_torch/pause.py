"""Pauses within a step, and the search for the module of `resume --to` and `--next`."""

import sys
from typing import Any

import torch

from dyn_prof import _native
from dyn_prof._torch.hooks.base import ENDED_A_PAUSE
from dyn_prof._torch.hooks.calls import Call, Listener
from dyn_prof._torch.hooks.modules import ModuleHooks
from dyn_prof._torch.hooks.names import join
from dyn_prof._torch.tensors import tensors_in

# One entry for each thread that is paused.
_activations: dict[object, dict[str, torch.Tensor]] = {}
_hooks: ModuleHooks | None = None


def hold(why: str, module: str, tensors: dict[str, torch.Tensor]) -> None:
    """Holds this rank on the spot. It raises only what the job's signal handlers raise."""
    key = object()
    try:
        _activations[key] = tensors
        _native.hold(why, module)
    except Exception as error:
        vars(error)[ENDED_A_PAUSE] = True
        raise
    finally:
        _activations.pop(key, None)


def activations() -> dict[str, torch.Tensor]:
    """The activations of the present pause, if that is within a step."""
    return {name: it for held in list(_activations.values()) for name, it in held.items()}


def name_tensors(path: str, values: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Names a tensor ``<path>.<key>``, and those in a container ``<path>.<key>.<i>``."""
    found = {}
    for key, value in values.items():
        if isinstance(value, torch.Tensor):
            found[join(path, key)] = value
        else:
            found.update((join(path, key, str(at)), it) for at, it in enumerate(tensors_in(value)))
    return found


def follow_modules(is_wanted: bool) -> None:
    """Installs or removes the hooks that look for a module."""
    global _hooks
    if is_wanted:
        _hooks = _hooks or ModuleHooks("pause", _Breakpoint())
        _hooks.follows_backward = _hooks.follows_parameters = False
        _hooks.install()
    elif _hooks is not None:
        _hooks.remove()
        _hooks = None


class _Breakpoint(Listener):
    """Holds the rank once the forward pass of the module that is sought has returned."""

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call.data = (args, kwargs)

    def forward_ends(self, call: Call, output: object, parameters: dict[str, torch.Tensor]) -> None:
        inputs, call.data = call.data, None
        name = call.name
        has_raised = output is None and sys.exc_info()[0] is not None
        if not has_raised and _native.is_sought(name.path, name.label):
            tensors = name_tensors(name.path, {"input": inputs, "output": (output,)})
            hold("asked by dyn-prof resume", name.path or name.label, tensors)

    def warn(self, text: str) -> None:
        _native.log_warning(f"looking for a module to pause at: {text}")

    def fail(self, reason: str) -> None:
        _native.log_error(f"cannot look for a module to pause at: {reason}")
