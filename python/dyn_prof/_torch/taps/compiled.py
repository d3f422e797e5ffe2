"""What taps cannot see in compiled code, and the eager stance that lets them."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as registry

from dyn_prof._torch.taps.names import unwrapped

UNSEEN = "the job uses torch.compile, and any compiled code that ran was not seen"

_HOOKS = (
    "_global_backward_pre_hooks",
    "_global_backward_hooks",
    "_global_forward_pre_hooks",
    "_global_forward_hooks",
)
_torchs_own_check: Callable[[], object] | None = getattr(registry, "_has_any_global_hook", None)
_stowed: list[tuple[dict[Any, Any], Any, Any]] = []


def is_in_use() -> bool:
    """Whether the job has called `torch.compile`, or something that does."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return any(getattr(frames, "cached_backends", {}).values())


def is_compilers_call(module: nn.Module) -> bool:
    """Whether a call of `module` is a tracer's, or is that of a graph which Dynamo made."""
    if torch.compiler.is_compiling() or torch._C._get_tracing_state() or is_faking():
        return True
    return isinstance(module, torch.fx.GraphModule) and is_in_use()


def is_faking() -> bool:
    """Whether operators are being run on fake tensors, to work out shapes."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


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


def run_eagerly() -> Any:
    """A context within which compiled code runs as plain Python. Nothing is recompiled."""
    if not hasattr(torch.compiler, "set_stance"):
        raise RuntimeError("force_eager needs torch 2.6 or newer; leave it out")
    return torch.compiler.set_stance("force_eager")


def hide_our_hooks() -> None:
    """Keeps the compiler from noticing our global hooks, for as long as there are any.

    A compiled model would warn of them, and a job may have made warnings errors. Code that was
    compiled with them in place would be compiled again without.
    """
    has_ours = any(map(_is_ours, registry._global_forward_hooks_always_called))
    if _torchs_own_check is not None:
        check = _has_anothers_hook if has_ours else _torchs_own_check
        registry._has_any_global_hook = check
    dynamo: Any = sys.modules.get("torch._dynamo")
    # An older Dynamo guards on the absence of hooks, so it would compile again on every call.
    if hasattr(dynamo, "callback_handler") and hasattr(torch.compiler, "_compile_session_context"):
        handler = dynamo.callback_handler
        for callbacks, ours in (handler.start_callbacks, _stow), (handler.end_callbacks, _restore):
            callbacks[:] = [it for it in callbacks if it is not ours]
            if has_ours and dynamo.config.skip_nnmodule_hook_guards:
                callbacks.append(ours)


def _stow(*_: object) -> None:
    for hooks in (getattr(registry, name) for name in _HOOKS):
        _stowed.extend((hooks, key, hooks.pop(key)) for key in list(filter(_is_ours, hooks)))


def _restore(*_: object) -> None:
    for hooks, key, hook in _stowed:
        # Unless another thread has removed the tap meanwhile.
        if key in registry._global_forward_hooks_always_called:
            hooks[key] = hook
    _stowed.clear()


def _is_ours(key: object) -> bool:
    return isinstance(key, str)


def _has_anothers_hook() -> bool:
    return any(not _is_ours(key) for hooks in _HOOKS for key in getattr(registry, hooks))
