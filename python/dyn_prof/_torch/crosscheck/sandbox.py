"""Runs a custom operator a second time, and stops it before it can touch anything of the job's."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dyn_prof._torch.crosscheck.checkable import RANDOM, argument_at, checkable, written_by
from dyn_prof._torch.hooks.schemas import Kind, describe
from dyn_prof._torch.tensors import tensors_in


class RefusedError(Exception):
    """A call must not be rerun. Its text says why."""


def run_sandboxed(function: Any, args: Any, kwargs: dict[str, Any], device: torch.device) -> Any:
    return _Sandbox(_storages((args, kwargs)), device).enter(function, args, kwargs)


class _Sandbox(TorchDispatchMode):
    def __init__(self, own: set[int], device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._own = own
        self._device = device

    def enter(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls the kernel itself, so that this mode sees what that calls."""
        device = next((it.device for it in tensors_in(args)), self._device)
        key = getattr(torch._C.DispatchKey, torch._C._dispatch_key_for_device(device.type))
        # Not with `with`, which sets flags that the job's threads read.
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            return function.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, operator = kwargs or {}, describe(function)
        reason = checkable(function).skip_reason(args, kwargs)
        if reason == RANDOM or operator.kind is Kind.COLLECTIVE:
            raise RefusedError(reason)
        if _storages([argument_at(it, args, kwargs) for it in written_by(function)]) - self._own:
            raise RefusedError("it writes to a tensor that is not among its arguments")
        if operator.name == "aten.view.dtype" and args[0].dtype == torch.float64:
            raise TypeError("its bits mean something else in a wider type")
        if function.namespace not in ("aten", "prim", "profiler"):
            return self.enter(function, args, kwargs)
        result = function(*args, **kwargs)
        self._own |= _storages(result) - _storages((args, kwargs))
        return result


def _storages(value: object) -> set[int]:
    dense = (it for it in tensors_in(value) if it.layout == torch.strided)
    return {it.untyped_storage()._cdata for it in dense}
