"""The task `crosscheck`: hands each operator's inputs and results to the recorder."""

from typing import Any

import torch

from dyn_prof._native import Capture, CheckRecorder, OpenCall
from dyn_prof._torch.crosscheck.checkable import checkable
from dyn_prof._torch.crosscheck.reference import Reference
from dyn_prof._torch.hook_probe import CaptureListener, HookProbe, ModuleTracker
from dyn_prof._torch.hooks import compiled, dispatch_keys
from dyn_prof._torch.hooks.calls import Call
from dyn_prof._torch.hooks.operators import RAISED, OperatorHooks
from dyn_prof._torch.hooks.schemas import Operator
from dyn_prof._torch.scopes import in_backward
from dyn_prof._torch.tensors import tensors_in

_TRACED = "it is being traced, and a rerun would join the graph"
_Begun = tuple[OpenCall, Operator, tuple[Any, ...], dict[str, Any]]


class CrosscheckProbe(HookProbe):
    def __init__(self, capture: Capture) -> None:
        self._recorder = CheckRecorder(capture, Reference())
        self._modules = _Modules(capture, self._recorder)
        operators = OperatorHooks(_Operators(capture, self._recorder, self._modules))
        super().__init__(capture, [self._modules.hooks, operators])

    def begin_step(self, step: int) -> bool:
        self._modules.begin_step()
        self._recorder.begin_step(step)
        return True


class _Modules(ModuleTracker):
    def __init__(self, capture: Capture, recorder: CheckRecorder) -> None:
        super().__init__(capture, "crosscheck")
        self.hooks.follows_parameters = False
        self._recorder = recorder

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._recorder.note_module()


class _Operators(CaptureListener):
    def __init__(self, capture: Capture, recorder: CheckRecorder, modules: ModuleTracker) -> None:
        super().__init__(capture)
        self._recorder = recorder
        self._modules = modules

    def operator_begins(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Begun | None:
        facts = checkable(operator.function)
        reason = _TRACED if compiled.is_tracing() else facts.skip_reason(args, kwargs)
        call = self._recorder.open(operator.name, reason, args, kwargs)
        return None if call is None else (call, operator, args, kwargs)

    def operator_ends(self, begun: _Begun, output: object) -> None:
        call, operator, args, kwargs = begun
        facts = checkable(operator.function)
        results = None if output is RAISED else facts.results(args, kwargs, output)
        is_backward = in_backward()
        module = self._modules.enclosing(is_backward)
        epsilon = facts.working_epsilon(args)
        if facts.may_autocast:
            epsilon = max(epsilon, _autocast_epsilon(operator, args))
        precision = epsilon, facts.sums_narrowly
        path = None if module is None else module.name.path
        self._recorder.close(call, results, precision, path, is_backward)


def _autocast_epsilon(operator: Operator, args: tuple[Any, ...]) -> float:
    devices = {it.device.type for it in tensors_in(args)}
    types = (dispatch_keys.autocast_within(operator.function, it) for it in devices)
    return max((torch.finfo(it).eps for it in types if it is not None), default=0.0)
