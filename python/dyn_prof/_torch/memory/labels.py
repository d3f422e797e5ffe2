"""Finds the tensors that the job holds, and what each is for. It keeps none of them alive."""

import contextlib
import weakref
from typing import Any

import torch
from torch import Tensor, nn

from dyn_prof import _native
from dyn_prof._native import MemoryRecorder
from dyn_prof._torch.find_models import find_models
from dyn_prof._torch.hooks.names import walk
from dyn_prof._torch.memory.storages import storage_of

_C: Any = torch._C
_MAX_SEARCHES = 2


class Labels:
    def __init__(self, recorder: MemoryRecorder) -> None:
        self._recorder = recorder
        self.gpu: int | None = None
        self._searches = 0
        self._modules: list[tuple[str, weakref.ref[nn.Module]]] = []
        self._optimizers: list[weakref.ref[torch.optim.Optimizer]] = []

    def add_all(self, tensors: list[Tensor]) -> None:
        self.add_models()
        with _C.DisableTorchFunction():
            for tensor in tensors:
                self._add(tensor, "other", None)

    def add_models(self) -> None:
        """Parameters, their gradients, and the optimizers' state."""
        # A capture of the first step may begin before the model is made.
        if not self._modules and self._searches < _MAX_SEARCHES:
            self._searches += 1
            self._find()
        paths: dict[int, str] = {}
        with _C.DisableTorchFunction():
            for path, module in ((path, it()) for path, it in self._modules):
                for parameter in list(module._parameters.values()) if module is not None else ():
                    paths.setdefault(id(parameter), path)
                    self._add_parameter(parameter, path)
            for state in (vars(it) for ref in self._optimizers if (it := ref()) is not None):
                # It may have parameters of no module, or copies of those in a wider type.
                for group in state.get("param_groups", ()):
                    for parameter in (it for it in group["params"] if id(it) not in paths):
                        self._add_parameter(parameter, None)
                for parameter, values in list(state.get("state", {}).items()):
                    for value in list(values.values()) if isinstance(values, dict) else ():
                        self._add(value, "optimizer_state", paths.get(id(parameter)))

    def _find(self) -> None:
        modules = (it for prefix, model in find_models().items() for it in walk(model, prefix))
        self._modules = [(path, weakref.ref(module)) for path, module in modules]
        self._optimizers = [weakref.ref(it) for it in _native.instances_of(torch.optim.Optimizer)]

    def _add_parameter(self, parameter: Tensor | None, module: str | None) -> None:
        self._add(parameter, "parameter", module)
        if parameter is not None and parameter.is_leaf:
            self._add(parameter.grad, "gradient", module)

    def _add(self, tensor: Any, used_as: str, module: str | None) -> None:
        storage = storage_of(tensor) if issubclass(type(tensor), Tensor) else None
        if storage is not None and (size := storage.nbytes()):
            device = storage.device
            is_on_gpu = device.type == "cuda" and device.index == self.gpu
            if is_on_gpu or device.type == "cpu":
                with contextlib.suppress(RuntimeError):
                    self._recorder.label((storage.data_ptr(), size, is_on_gpu), used_as, module)
