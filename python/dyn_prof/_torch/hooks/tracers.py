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
    # Under a mode, `jit.trace` gives values other names and source lines.
    script_module = getattr(_C, "ScriptModule", None)
    entries = [
        (_C, "_create_graph_by_tracing"),
        (_C, "_create_function_from_trace"),
        (_C, "_create_function_from_trace_with_dict"),
        (script_module, "_create_method_from_trace"),
        (script_module, "_create_method_from_trace_with_dict"),
    ]
    # And these releases trace each `detach` twice.
    if release() < (2, 6):
        entries.append((sys.modules["torch.fx.experimental.proxy_tensor"], "dispatch_trace"))
    # The newest have no TorchScript.
    return [patch(owner, name, _around_tracing) for owner, name in entries if hasattr(owner, name)]


def _around_tracing(*_: object, **__: object) -> Steps:
    for mode in mode_stack.ours():
        mode.missed("a model that the job traced", "looking at them would change its graph")
    yield from mode_stack.without_our_modes()
