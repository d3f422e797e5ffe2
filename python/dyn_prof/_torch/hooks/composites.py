"""Sees composite operators whole, before torch takes them apart for a mode.

The kernels here have the key `PythonTLSSnapshot`. That is above autograd and autocast, and is on
only for threads that have a mode and for tensor subclasses.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from dyn_prof import _native
from dyn_prof._torch.hooks import compiled, dispatch_keys, mode_sensitive, mode_stack
from dyn_prof._torch.patching import never_compiled

_C: Any = torch._C
_KEY = _C.DispatchKey.PythonTLSSnapshot
_BELOW = _C._dispatch_keyset_full_after(_KEY)

_PYTHON = _C.DispatchKeySet(_KEY).add(_C.DispatchKey.Python)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[Callable[[], object]] = []
        self.results: list[object] = []


_thread = _Thread()
_library: Any = torch.library.Library("dyn_prof", "FRAGMENT")
_library.define("snapshot() -> ()")
_library.impl("snapshot", lambda: _thread.results.append(_thread.calls.pop()()), "Python")


def follow() -> list[Callable[[], None]]:
    """Returns what undoes it."""
    library: Any = torch.library.Library("aten", "IMPL")
    for name in mode_sensitive.OPERATORS.keys() | _with_autocast():
        base, _, overload = name.partition(".")
        function = getattr(getattr(torch.ops.aten, base), overload or "default")
        kernel = functools.partial(_kernel, function, mode_sensitive.OPERATORS.get(name))
        library.impl(name, kernel, _KEY.name, with_keyset=True)
    return [library._destroy]


@functools.cache
def _with_autocast() -> set[str]:
    """These turn autocast off for their parts, of which a mode could not otherwise know."""
    having = _C._dispatch_get_registrations_for_dispatch_key
    names = {name for key in dispatch_keys.AUTOCAST for name in having(key)}
    composite = names.intersection(having("CompositeImplicitAutograd"))
    return {it.removeprefix("aten::") for it in composite if it.startswith("aten::")}


@never_compiled
def _kernel(
    function: Any,
    is_affected: Callable[..., bool] | None,
    keyset: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> object:
    compiler = _C._dynamo.eval_frame.set_eval_frame(None)
    outer = dispatch_keys.thread.excluded
    dispatch_keys.thread.excluded = _C._dispatch_tls_local_exclude_set()
    try:
        if is_affected is None or not _must_be_unseen(is_affected, keyset, args, kwargs):
            return _with_snapshot(lambda: function.redispatch(keyset & _BELOW, *args, **kwargs))
        modes = mode_stack.take(mode_stack.ours())
        try:
            for mode in modes:
                mode.missed(str(function), mode_sensitive.WHY)
            with _C.DisableTorchFunction():
                return function(*args, **kwargs)
        finally:
            mode_stack.put(modes)
    finally:
        dispatch_keys.thread.excluded = outer
        _C._dynamo.eval_frame.set_eval_frame(compiler)


def _must_be_unseen(
    is_affected: Callable[..., bool], keyset: Any, args: Any, kwargs: dict[str, Any]
) -> bool:
    # A transform restores the keys that it saw, and then calls again with plain tensors.
    is_transformed = keyset.has(_C.DispatchKey.FuncTorchDynamicLayerBackMode)
    if is_transformed or not mode_stack.ours() or compiled.is_faking():
        return False
    try:
        with _C.DisableTorchFunction():
            return is_affected(*args, **kwargs)
    except Exception as error:
        if _native.is_from_signal_handler(error):
            raise
        return True


def _with_snapshot(call: Callable[[], object]) -> object:
    """Our kernels hide torch's own, without whose snapshot of the keys no mode can be called.

    Only an operator can take one, so `call` is made within an operator of ours.
    """
    _thread.calls.append(call)
    torch.ops.dyn_prof.snapshot.default.redispatch(_PYTHON)
    return _thread.results.pop()
