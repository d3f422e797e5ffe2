"""Pauses within a step, and the search for the module of `resume --to` and `--next`."""

import sys
from typing import Any

import torch

from dyn_prof import _native
from dyn_prof._torch.taps.base import ENDED_A_PAUSE, tensors_in
from dyn_prof._torch.taps.modules import Call, Listener, ModuleTap
from dyn_prof._torch.taps.names import join

# One entry for each thread that is held.
_at_hand: dict[object, dict[str, torch.Tensor]] = {}
_tap: ModuleTap | None = None


def hold(why: str, module: str, at_hand: dict[str, torch.Tensor]) -> None:
    """Holds this rank on the spot. It raises only what the job's signal handlers raise."""
    key = object()
    try:
        _at_hand[key] = at_hand
        _native.hold(why, module)
    except Exception as error:
        vars(error)[ENDED_A_PAUSE] = True
        raise
    finally:
        _at_hand.pop(key, None)


def at_hand() -> dict[str, torch.Tensor]:
    """The activations of the present pause, if that is within a step."""
    return {name: it for held in list(_at_hand.values()) for name, it in held.items()}


def activations(path: str, inputs: object, output: object) -> dict[str, torch.Tensor]:
    """The tensors of one call, as ``<path>.input.<i>`` and ``<path>.output.<i>``."""
    return {
        join(path, side, str(index)): tensor
        for side, value in (("input", inputs), ("output", output))
        for index, tensor in enumerate(tensors_in(value))
    }


def follow_modules(is_wanted: bool) -> None:
    """Installs or removes the hooks that look for a module."""
    global _tap
    if is_wanted:
        _tap = _tap or ModuleTap("pause", _Seeker())
        _tap.follows_modules_back = _tap.follows_parameters = False
        _tap.install()
    elif _tap is not None:
        _tap.remove()
        _tap = None


class _Seeker(Listener):
    """Holds the rank once the forward pass of the module that is sought has returned."""

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call.note = (args, kwargs)

    def forward_ends(self, call: Call, output: object, parameters: dict[str, torch.Tensor]) -> None:
        inputs, call.note = call.note, None
        name = call.name
        has_raised = output is None and sys.exc_info()[0] is not None
        if not has_raised and _native.is_sought(name.path, name.label):
            tensors = activations(name.path, inputs, output)
            hold("asked by dyn-prof resume", name.path or name.label, tensors)

    def warn(self, text: str) -> None:
        _native.log_warning(f"looking for a module to pause at: {text}")

    def fail(self, reason: str) -> None:
        _native.log_error(f"cannot look for a module to pause at: {reason}")
