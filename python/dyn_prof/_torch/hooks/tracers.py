"""Takes our modes off while the job traces a graph, where a mode would change that graph."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from dyn_prof._torch.hooks import mode_stack
from dyn_prof._torch.patching import Steps, patch
from dyn_prof._torch.version import release

_C: Any = torch._C


def follow() -> list[Callable[[], None]]:
    """Returns what undoes it."""
    # Under a mode, these releases trace each `detach` twice, and give values other names.
    if release() >= (2, 6):
        return []
    entries = [
        (sys.modules["torch.fx.experimental.proxy_tensor"], "dispatch_trace"),
        (_C, "_create_graph_by_tracing"),
        (_C, "_create_function_from_trace"),
        (_C, "_create_function_from_trace_with_dict"),
        (_C.ScriptModule, "_create_method_from_trace"),
        (_C.ScriptModule, "_create_method_from_trace_with_dict"),
    ]
    return [patch(owner, name, _around_tracing) for owner, name in entries]


def _around_tracing(*_: object, **__: object) -> Steps:
    for mode in mode_stack.ours():
        mode.missed("a model that the job traced", "looking at them would change its graph")
    yield from mode_stack.without_our_modes()
