"""What a rank sends to others and gets from them, in tensor and pipeline parallelism.

Weights and their gradients are left out: those are seen in the modules that own them.
"""

import itertools
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from dyn_prof import _handles
from dyn_prof._torch.hooks import compiled
from dyn_prof._torch.hooks.functions import Arguments, FunctionHooks
from dyn_prof._torch.scopes import frames_from
from dyn_prof._torch.tensors import tensors_in

_Listener = Callable[[list[torch.Tensor]], None]

# The methods of a group, in all versions, with the arguments that each sends and fills.
_METHODS: dict[str, tuple[int | None, int | None]] = {
    "send": (1, None),
    **dict.fromkeys(["recv", "recv_anysource"], (None, 1)),
    **dict.fromkeys(["allreduce", "allreduce_coalesced", "broadcast", "reduce"], (1, 1)),
    **dict.fromkeys(["allgather", "_allgather_base", "all_gather_single", "gather"], (2, 1)),
    **dict.fromkeys(["alltoall", "alltoall_base", "all_to_all_single", "scatter"], (2, 1)),
    **dict.fromkeys(["reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"], (2, 1)),
}
# DTensor's go past those. Each sends its first argument.
_FUNCTIONAL = "torch.distributed._functional_collectives"
_FUNCTIONS = (
    "all_reduce",
    "all_gather_single",
    "all_gather_tensor",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "all_to_all_single",
)
_DATA_PARALLELISM = (
    "torch.distributed.fsdp.",
    "torch.distributed._composable.fsdp.",
    "torch.distributed.algorithms.",
    "deepspeed.runtime.zero.",
)
# More frames than lie between one of those and its collective.
_WRAPPER_DEPTH = 14


class _OwnMethod:
    """Only for the class itself: C++ would take it for a subclass's override, and call it back."""

    def __init__(self, original: Any, hooked: Any, kind: type) -> None:
        self._original, self._hooked, self._kind = original, hooked, kind

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        method = self._hooked if type(instance) is self._kind else self._original
        return method.__get__(instance, owner)


class CommunicationHooks(FunctionHooks):
    def __init__(self, sent: _Listener, received: _Listener, fail: Callable[[str], None]) -> None:
        super().__init__(fail)
        self._sent, self._received = sent, received
        self._awaited: weakref.WeakKeyDictionary[object, list[torch.Tensor]]
        self._awaited = weakref.WeakKeyDictionary()
        # What is to be filled by a batch of calls, which has one handle for all.
        self._batch: list[torch.Tensor] = []

    def _attach(self) -> None:
        if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
            return
        # The recorder's wrappers stay, so they go beneath these hooks.
        _handles.follow()
        for name, (sent, filled) in _METHODS.items():
            before = None if sent is None else partial(self._send, name, sent)
            after = None if filled is None else partial(self._expect, name, filled)
            self._hook_method(dist.ProcessGroup, name, before, after)
        self._hook_method(dist.ProcessGroup, "_end_coalescing", None, self._end_batch)
        self._hook_method(dist.Work, "wait", None, self._end_wait)
        if (module := sys.modules.get(_FUNCTIONAL)) is not None:
            for name in _FUNCTIONS:
                self._hook_function(module, name, partial(self._send, name, 0), None)
            self._hook_function(module, "wait_tensor", None, self._end_functional_wait)

    def _hook_method(self, kind: type, name: str, before: Any, after: Any) -> None:
        if self._lacks(kind, name):
            hooked = self._hooked(getattr(kind, name), before, after)
            self._replace(kind, name, _OwnMethod(vars(kind)[name], hooked, kind))

    def _hook_function(self, module: object, name: str, before: Any, after: Any) -> None:
        # What Dynamo has compiled is guarded on these, and would be compiled again.
        if self._lacks(module, name) and not compiled.is_in_use():
            self._replace(module, name, self._hooked(getattr(module, name), before, after))

    def _forget(self) -> None:
        self._awaited.clear()
        self._batch = []

    def _send(self, name: str, index: int, arguments: Arguments) -> None:
        if name != "broadcast" or _is_root(*arguments):
            _tell(self._sent, _activations(arguments[index : index + 1]))

    def _expect(self, name: str, index: int, arguments: Arguments, work: object) -> None:
        tensors = _activations(arguments[index : index + 1])
        if work is not None:
            if tensors:
                self._awaited[work] = tensors
        elif name.startswith("recv"):
            self._batch += tensors
        else:
            _tell(self._received, tensors)

    def _end_batch(self, _: Arguments, work: object) -> None:
        tensors, self._batch = self._batch, []
        if work is not None and tensors:
            self._awaited[work] = tensors

    def _end_wait(self, arguments: Arguments, _: object) -> None:
        _tell(self._received, self._awaited.pop(arguments[0], []))

    def _end_functional_wait(self, _: Arguments, result: object) -> None:
        _tell(self._received, _activations(result))


def _tell(listener: _Listener, tensors: list[torch.Tensor]) -> None:
    if tensors:
        listener(tensors)


def _activations(value: object) -> list[torch.Tensor]:
    if torch.compiler.is_compiling() or compiled.is_tracing() or compiled.is_faking():
        return []
    for frame in itertools.islice(frames_from(sys._getframe(1)), _WRAPPER_DEPTH):
        if frame.f_globals.get("__name__", "").startswith(_DATA_PARALLELISM):
            return []
    return [it for it in tensors_in(value) if it.dtype.is_floating_point]


def _is_root(group: Any, _tensors: object, options: object = 0, *_: object) -> bool:
    return bool(group.rank() == getattr(options, "rootRank", options))
