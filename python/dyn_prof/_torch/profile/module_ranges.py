"""`with_modules`: a range in torch's recording around each call of a module, named by its path."""

from collections.abc import Callable

import torch
from torch import nn

from dyn_prof._torch.hooks.module_paths import ModulePaths
from dyn_prof._torch.hooks.names import class_name, parameters_in


class ModuleRanges(ModulePaths[object]):
    """A range points into the recording, so these are removed before the profiler stops."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__("dyn_prof.profile", lambda it: warn(f"with_modules stopped early: {it}"))

    def _describe(self, path: str, module: nn.Module) -> str:
        with torch._C.DisableTorchFunction():
            size = sum(it.numel() for it in parameters_in(module).values())
        return f"nn.Module: {path} ({class_name(module)}, {size} parameters)"

    def _begin(self, description: str) -> object:
        # Unlike `record_function`, this is no operator, so no mode or tracer of the job's sees it.
        # The range ends as its handle is dropped.
        return torch._C._autograd._record_function_with_args_enter(description)
