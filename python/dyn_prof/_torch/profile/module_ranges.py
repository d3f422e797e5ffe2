"""`with_modules`: a range in torch's recording around each call of a module, named by its path."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from dyn_prof._torch.hooks import compiled, global_hooks, hide_from_dynamo
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.hooks.names import Names, class_name, unwrapped

_KEY = "dyn_prof.profile"
# Unlike `record_function`, this is no operator, so no mode or tracer of the job's sees it. A range
# ends as its handle is dropped.
_open_range: Callable[[str], Any] = torch._C._autograd._record_function_with_args_enter


class ModuleRanges(Hooks):
    """A range points into the recording, so these are removed before the profiler stops."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(lambda error: warn(f"with_modules stopped early: {error}"))
        self._names = Names()
        # Each thread's modules that are running, with their ranges' handles.
        self._calls: defaultdict[int, list[tuple[nn.Module, object]]] = defaultdict(list)

    def begin_step(self) -> None:
        if self.is_live:
            hide_from_dynamo.update()

    def _attach(self) -> None:
        global_hooks.add(_KEY, self.contained(self._enter), self.contained(self._leave))

    def _detach(self) -> None:
        global_hooks.remove(_KEY)
        self._forget()

    def _forget(self) -> None:
        for calls in list(self._calls.values()):
            calls.clear()

    def _enter(self, module: nn.Module, _args: object) -> None:
        if compiled.is_compilers_call(module):
            return
        calls = self._calls[threading.get_ident()]
        caller = calls[-1][0] if calls else None
        name, core = self._names.of(module, caller), unwrapped(module)
        # A wrapper, such as DDP, stands for what it wraps.
        if caller is not None and core is unwrapped(caller):
            return
        kind = class_name(core)
        # Only a model has the empty path, and a loss is none.
        path = name.path or ("" if core._modules or core._parameters else kind)
        label = f"nn.Module: {path} ({kind})" if path else f"nn.Module: ({kind})"
        calls.append((module, _open_range(label)))

    def _leave(self, module: nn.Module, _args: object, _output: object) -> None:
        calls = self._calls[threading.get_ident()]
        # Either hook may come without the other: just after `install`, or around compiled code.
        if calls and (calls[-1][0] is module or any(it[0] is module for it in calls)):
            while calls.pop()[0] is not module:
                pass
