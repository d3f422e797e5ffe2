"""What hooks cannot see in compiled code, and the eager stance that lets them."""

import sys
from typing import Any

import torch
from torch import nn

from dyn_prof._torch.hooks.names import unwrapped

UNSEEN = "the job uses torch.compile, and any compiled code that ran was not seen"

# These are needed for every call of a module.
_is_compiling = torch.compiler.is_compiling
_is_jit_tracing = torch._C._is_tracing
_count_modes = torch._C._len_torch_dispatch_stack
_GraphModule = torch.fx.GraphModule


def is_in_use() -> bool:
    """Whether the job has called `torch.compile`, or something that does."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return any(getattr(frames, "cached_backends", {}).values())


def has_run() -> bool:
    """Whether compiled code has been called. DeepSpeed, for one, only declares some."""
    compiler = sys.modules.get("torch._dynamo.convert_frame")
    return is_in_use() and bool(getattr(getattr(compiler, "input_codes", None), "seen", True))


def is_compilers_call(module: nn.Module) -> bool:
    """Whether a call of `module` is a tracer's, or is that of a graph which Dynamo made."""
    if _is_compiling() or _is_jit_tracing() or (_count_modes() and (is_tracing() or is_faking())):
        return True
    return isinstance(module, _GraphModule) and is_in_use()


def is_tracing() -> bool:
    """Whether `jit.trace` or `make_fx` would put an operator that ran now into its graph."""
    proxy = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    return proxy is not None or torch._C._get_tracing_state() is not None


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
