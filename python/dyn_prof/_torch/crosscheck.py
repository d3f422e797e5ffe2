"""The task `crosscheck`: hands each operator's inputs and results to the recorder."""

from typing import Any

import torch

from dyn_prof._native import Capture, CheckRecorder, OpenCall
from dyn_prof._torch.checkable import checkable
from dyn_prof._torch.reference import Reference
from dyn_prof._torch.tapping import CaptureListener, TappingProbe, Whereabouts
from dyn_prof._torch.taps import compiled, keys
from dyn_prof._torch.taps.base import in_backward, tensors_in
from dyn_prof._torch.taps.modules import Call
from dyn_prof._torch.taps.operators import RAISED, OperatorTap
from dyn_prof._torch.taps.schemas import Operator

_TRACED = "it is being traced, and a rerun would join the graph"
_Begun = tuple[OpenCall, Operator, tuple[Any, ...], dict[str, Any]]


class CrosscheckProbe(TappingProbe):
    def __init__(self, capture: Capture) -> None:
        self._recorder = CheckRecorder(capture, Reference())
        self._modules = _Modules(capture, self._recorder)
        operators = OperatorTap(_Operators(capture, self._recorder, self._modules))
        super().__init__(capture, [self._modules.tap, operators])

    def begin_step(self, step: int) -> bool:
        self._modules.begin_step()
        self._recorder.begin_step(step)
        return True


class _Modules(Whereabouts):
    def __init__(self, capture: Capture, recorder: CheckRecorder) -> None:
        super().__init__(capture, "crosscheck")
        self.tap.follows_parameters = False
        self._recorder = recorder

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._recorder.note_module()


class _Operators(CaptureListener):
    def __init__(self, capture: Capture, recorder: CheckRecorder, modules: Whereabouts) -> None:
        super().__init__(capture)
        self._recorder = recorder
        self._modules = modules

    def operator_begins(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Begun | None:
        facts = checkable(operator.function)
        obstacle = _TRACED if compiled.is_tracing() else facts.obstacle_to(args, kwargs)
        call = self._recorder.open(operator.name, obstacle, args, kwargs)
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
        manner = epsilon, facts.sums_narrowly
        path = None if module is None else module.name.path
        self._recorder.close(call, results, manner, path, is_backward)


def _autocast_epsilon(operator: Operator, args: tuple[Any, ...]) -> float:
    devices = {it.device.type for it in tensors_in(args)}
    types = (keys.autocast_within(operator.function, it) for it in devices)
    return max((torch.finfo(it).eps for it in types if it is not None), default=0.0)
