"""What taps cannot see in compiled code, and the eager stance that lets them."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as registry

from dyn_prof._torch.taps.names import unwrapped

REMEDY = "set force_eager to see inside, which can change the job's numbers"

_HOOKS = (
    "_global_backward_pre_hooks",
    "_global_backward_hooks",
    "_global_forward_pre_hooks",
    "_global_forward_hooks",
)
_torchs_own_check: Callable[[], object] | None = getattr(registry, "_has_any_global_hook", None)


def is_in_use() -> bool:
    """Whether the job has called `torch.compile`, or something that does."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return any(getattr(frames, "cached_backends", {}).values())


def is_compilers_call(module: nn.Module) -> bool:
    """Whether a call of `module` is a tracer's, or is that of a graph which Dynamo made."""
    if torch.compiler.is_compiling() or torch._C._get_tracing_state():
        return True
    return isinstance(module, torch.fx.GraphModule) and is_in_use()


def is_wrapper(module: nn.Module) -> bool:
    return "_orig_mod" in module._modules


def holds(module: nn.Module) -> bool:
    """Whether `module` was compiled, in either way."""
    return is_wrapper(module) or module._compiled_call_impl is not None


def hides_children(module: nn.Module) -> str | None:
    """Why no module was seen to run within `module`, if some did."""
    if not unwrapped(module)._modules:
        return None
    if holds(module):
        return "it is compiled"
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript"
    if isinstance(module, nn.TransformerEncoderLayer) and not module.training:
        return "torch runs it as one operator in inference"
    return None


def run_eagerly() -> contextlib.AbstractContextManager[Any]:
    """While this is entered, compiled code runs as plain Python. Nothing is recompiled."""
    if not hasattr(torch.compiler, "set_stance"):
        raise RuntimeError("force_eager needs torch 2.6 or newer; leave it out")
    return torch.compiler.set_stance("force_eager") if is_in_use() else contextlib.nullcontext()


def hide_our_hooks() -> None:
    """Keeps a compiled model from warning of our global hooks, for as long as there are any.

    A job may have made warnings errors.
    """
    if _torchs_own_check is not None:
        has_ours = any(map(_is_ours, registry._global_forward_hooks))
        check = _has_anothers_hook if has_ours else _torchs_own_check
        registry._has_any_global_hook = check  # type: ignore[assignment]


def _is_ours(key: object) -> bool:
    return isinstance(key, str)


def _has_anothers_hook() -> bool:
    return any(not _is_ours(key) for hooks in _HOOKS for key in getattr(registry, hooks))
