"""Which module each thread is in, by its path. These hooks never look at a tensor's values."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from torch import nn

from dyn_prof._torch.hooks import compiled, global_hooks, hide_from_dynamo
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.hooks.names import Names, class_name, unwrapped

_T = TypeVar("_T")


class ModulePaths(Hooks, Generic[_T]):
    """What `_begin` returns is kept until that call ends."""

    def __init__(self, key: str, fail: Callable[[str], None]) -> None:
        super().__init__(fail)
        self._key, self._names = key, Names()
        # What `_describe` has made of each name.
        self._described: dict[str, str] = {}
        # Each thread's calls: the module, its name's label, and what `_begin` gave.
        self._calls: defaultdict[int, list[tuple[nn.Module, str, _T]]] = defaultdict(list)

    def begin_step(self) -> None:
        if self.is_live:
            hide_from_dynamo.update()

    def _describe(self, path: str, module: nn.Module) -> str:
        """What `_begin` is given for each call of `module`."""
        return path

    def _begin(self, description: str) -> _T:
        raise NotImplementedError

    def _resume(self, caller: _T | None) -> None:
        """A call has ended."""

    def _attach(self) -> None:
        global_hooks.add(self._key, self.contained(self._enter), self.contained(self._leave))

    def _detach(self) -> None:
        global_hooks.remove(self._key)
        self._forget()

    def _forget(self) -> None:
        for calls in list(self._calls.values()):
            calls.clear()

    def _enter(self, module: nn.Module, _args: object) -> None:
        if compiled.is_compilers_call(module):
            return
        calls = self._calls[threading.get_ident()]
        caller, callers_label, _ = calls[-1] if calls else (None, None, None)
        name = self._names.of(module, caller)
        # A wrapper, such as DDP, has the name of what it wraps, and stands for that.
        if name.label == callers_label:
            return
        if (description := self._described.get(name.label)) is None:
            core = unwrapped(module)
            # Only a model has the empty path, and a loss is none.
            path = name.path or ("" if core._modules or core._parameters else class_name(core))
            description = self._described[name.label] = self._describe(path, core)
        calls.append((module, name.label, self._begin(description)))
        # Another thread may have removed the hooks meanwhile.
        if not self.is_live:
            calls.clear()

    def _leave(self, module: nn.Module, _args: object, _output: object) -> None:
        calls = self._calls[threading.get_ident()]
        # Either hook may come without the other: just after `install`, or around compiled code.
        if calls and (calls[-1][0] is module or any(it[0] is module for it in calls)):
            while calls and calls.pop()[0] is not module:
                pass
            self._resume(calls[-1][2] if calls else None)
