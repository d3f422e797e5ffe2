"""Gives a kernel that our mode calls the dispatch keys that it would have had without the mode.

Torch turns off every key above a mode before it calls one. A kernel that calls other operators
would then lose autocast, lazy conjugation, `vmap`, and the views by which `matmul` picks its way.
"""

import contextlib
import functools
import sys
import threading
from typing import Any

import torch

_C: Any = torch._C
_NONE = _C.DispatchKeySet(_C.DispatchKey.Undefined)

AUTOCAST = [name for name in _C.DispatchKey.__members__ if name.startswith("Autocast")]
# No kernel of these keys is still running by the time that a mode is called.
_IDLE = (
    "Conjugate",
    "Negative",
    "ZeroTensor",
    "FuncTorchBatched",
    "FuncTorchDynamicLayerBackMode",
    "FuncTorchDynamicLayerFrontMode",
    "FuncTorchGradWrapper",
    "FuncTorchVmapMode",
    "PythonTLSSnapshot",
)
_AUTOGRAD = "AutogradFunctionality", "AutogradOther"
_AUTOGRAD_KERNELS = "Autograd", "AutogradCPU", "AutogradCUDA", "AutogradPrivateUse1"


class _Thread(threading.local):
    excluded: Any = None
    """The keys that were off as the innermost composite operator began, if that is known."""


thread = _Thread()


def as_without_mode(function: Any) -> contextlib.AbstractContextManager[object]:
    """A context in which our mode's handler may call `function`."""
    if _is_below_a_handler():
        return contextlib.nullcontext()
    passed = _passed_by(function, torch.is_inference_mode_enabled())
    excluded = _C._dispatch_tls_local_exclude_set() - (passed - _excluded_at_call())
    included = _C._dispatch_tls_local_include_set()
    guard: contextlib.AbstractContextManager[object] = _C._ForceDispatchKeyGuard(included, excluded)
    return guard


def autocast_within(function: Any, device: str) -> torch.dtype | None:
    """The type that autocast gives to the operators which the call being handled makes."""
    with as_without_mode(function):
        is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_on else None


def _excluded_at_call() -> Any:
    if thread.excluded is not None:
        return thread.excluded
    with _C._RestorePythonTLSSnapshot():
        return _C._dispatch_tls_local_exclude_set()


def _is_below_a_handler() -> bool:
    """Whether another mode or a tensor subclass made this call. The keys are then off anyway."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name not in ("__torch_dispatch__", "_pass_on"):
        frame = frame.f_back
    return frame is not None


@functools.cache
def _passed_by(function: Any, is_inference: bool) -> Any:
    """The keys that a call leaves as they were. A kernel turns its own key off for those below."""
    names = [*_IDLE, *(it for it in AUTOCAST if not has_kernel(function, it))]
    is_custom = function.namespace != "aten"
    # Aten's autograd kernels turn this off too, but those that are written in Python do not.
    if (is_inference or is_custom) and not has_kernel(function, "ADInplaceOrView"):
        names.append("ADInplaceOrView")
    if is_custom and not any(has_kernel(function, it) for it in _AUTOGRAD_KERNELS):
        names += _AUTOGRAD
    return functools.reduce(lambda keys, it: keys.add(getattr(_C.DispatchKey, it)), names, _NONE)


def has_kernel(function: Any, key: str) -> bool:
    return bool(
        _C._dispatch_has_kernel_for_dispatch_key(function.name(), getattr(_C.DispatchKey, key))
    )
