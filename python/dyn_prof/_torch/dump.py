"""The task `dump`: names the calls that the hooks see, and hands their tensors to the recorder."""

import weakref
from typing import Any

import torch

from dyn_prof._native import Capture, DumpEntry, DumpRecorder
from dyn_prof._torch.hook_probe import CaptureListener, HookProbe, ModuleTracker
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.hooks.calls import Call, Grads
from dyn_prof._torch.hooks.operators import RAISED, OperatorHooks
from dyn_prof._torch.hooks.scaling import Scaling, ScalingHooks
from dyn_prof._torch.hooks.schemas import Kind, Operator
from dyn_prof._torch.scopes import in_backward
from dyn_prof._torch.tensors import tensors_in


class DumpProbe(HookProbe):
    def __init__(self, capture: Capture) -> None:
        self._recorder = DumpRecorder(capture)
        self._modules = _Modules(capture, self._recorder)
        self._operators = _Operators(capture, self._recorder, self._modules)
        modules, operators = self._modules.hooks, OperatorHooks(self._operators)
        hook_sets: dict[str, list[Hooks]] = {
            "L0": [modules],
            "L1": [operators],
            "mix": [modules, operators],
        }
        level = capture.request["dump"]["level"]
        # An operator's parent is the module whose backward pass has begun.
        modules.reports_early = level == "mix"
        scaling = ScalingHooks(self._note_scaling, self._modules.fail)
        self._scaled_passes = 0
        super().__init__(capture, [scaling, *hook_sets[level]])

    def begin_step(self, step: int) -> bool:
        self._scaled_passes = 0
        self._modules.begin_step()
        self._operators.begin_step()
        return self._recorder.begin_step(step)

    def stop(self) -> None:
        super().stop()
        self._modules.backward_is_over()
        self._recorder.stop()

    def _note_scaling(self, scaling: Scaling | None) -> None:
        """So that `compare` can tell the overflows that the job expects."""
        if scaling is not None:
            entry = self._recorder.open(f"LossScale.{self._scaled_passes}.backward", None, True)
            self._scaled_passes += 1
            entry.add_output((float(scaling.scale), float(scaling.min_scale)))
            entry.close()


class _Container:
    """A call of a model that only holds other modules. It gets an entry if it computes too."""

    def __init__(self, entry: DumpEntry, args: object, kwargs: object) -> None:
        self.entry = entry
        self._inputs = args, kwargs
        self._received: list[weakref.ref[torch.Tensor]] = []

    def has_received(self, output: object) -> None:
        """Takes what the latest of its modules returned."""
        made = (it for it in tensors_in(output) if not isinstance(it, torch.nn.Parameter))
        self._received = list(map(weakref.ref, made))

    def has_made(self, output: object) -> bool:
        """Whether `output` has more than that, such as a loss."""
        received = {id(it()) for it in self._received}
        return any(id(it) not in received for it in tensors_in(output))

    def with_inputs(self) -> DumpEntry:
        self.entry.add_inputs(*self._inputs)
        return self.entry


class _Modules(ModuleTracker):
    """A call's `data` is its entry while it runs, and then its stack."""

    def __init__(self, capture: Capture, recorder: DumpRecorder) -> None:
        super().__init__(capture, "dump")
        self._recorder = recorder
        # By call and backward pass, since those of a server overlap.
        self._grads: dict[tuple[Call, int], DumpEntry] = {}
        self._grad_counts: dict[str, int] = {}
        self._backward_names: set[str] = set()
        self._spare_numbers: dict[str, int] = {}

    def begin_step(self) -> None:
        self.backward_is_over()
        self._grad_counts.clear()
        self._backward_names.clear()
        self._spare_numbers.clear()
        super().begin_step()

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parent = _entry_of(call.parent, "forward")
        call.data = entry = self._recorder.open(call.entry("forward"), parent, False)
        if call.is_only_container:
            call.data = _Container(entry, args, kwargs)
        else:
            entry.add_inputs(args, kwargs)

    def forward_ends(self, call: Call, output: object, parameters: dict[str, torch.Tensor]) -> None:
        entry, call.data, buffers = call.data, None, call.buffers()
        if call.is_only_container:
            if call.callees and not (parameters or buffers or entry.has_made(output)):
                entry.entry.discard()
                return
            entry = entry.with_inputs()
        elif (parent := call.parent) is not None and type(parent.data) is _Container:
            parent.data.has_received(output)
        entry.add_output(output)
        entry.add_state(parameters, buffers)
        call.data = entry.close()

    def loss(self, number: int, losses: list[torch.Tensor]) -> None:
        entry = self._recorder.open(f"Loss.{number}.forward", None, False)
        entry.add_output(losses)
        entry.close()

    def backward_begins(self, call: Call, grads: Grads) -> DumpEntry | None:
        if call.is_only_container:
            return None
        if self.hooks.reports_early:
            super().backward_begins(call, grads)
        parent = _entry_of(call.parent, "backward")
        entry = self._recorder.open(self._unused(call), parent, True, call.data)
        entry.add_inputs(grads, None)
        return entry

    def _unused(self, call: Call) -> str:
        """A second pass through one graph takes a number that no forward call has."""
        name, label = call.entry("backward"), call.name.label
        while name in self._backward_names:
            number = max(self.hooks.calls_of(call.name), self._spare_numbers.get(label, 0))
            name, self._spare_numbers[label] = f"{label}.backward.{number}", number + 1
        self._backward_names.add(name)
        return name

    def backward_ends(self, call: Call, begun: DumpEntry | None, grads: Grads) -> None:
        if begun is not None:
            if self.hooks.reports_early:
                super().backward_ends(call, begun, grads)
            begun.add_output(grads)
            begun.close()

    def parameter_grad(self, call: Call, name: str, grad: torch.Tensor, is_last: bool) -> None:
        key = call, call.backward_pass()
        # It is taken out meanwhile, since on a server another thread may end the step.
        if (entry := self._grads.pop(key, None)) is None:
            label = call.name.label
            number = self._grad_counts[label] = self._grad_counts.get(label, -1) + 1
            own, parent = f"{label}.parameters_grad.{number}", _entry_of(call.parent, "backward")
            entry = self._recorder.open(own, parent, True, call.data)
        entry.add_gradient(name, grad)
        if is_last:
            entry.close()
        else:
            self._grads[key] = entry

    def backward_is_over(self) -> None:
        for key in list(self._grads):
            if (entry := self._grads.pop(key, None)) is not None:
                entry.close()


class _Operators(CaptureListener):
    def __init__(self, capture: Capture, recorder: DumpRecorder, modules: _Modules) -> None:
        super().__init__(capture)
        self._recorder = recorder
        self._modules = modules
        self._counts: dict[tuple[str, bool], int] = {}

    def begin_step(self) -> None:
        self._counts.clear()

    def operator_begins(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> DumpEntry | None:
        kind = operator.kind
        if kind is Kind.VIEW or kind is Kind.UNINITIALISED:
            return None
        key = label, is_backward = operator.label, in_backward()
        number = self._counts.get(key, 0)
        self._counts[key] = number + 1
        direction = "backward" if is_backward else "forward"
        parent = _entry_of(self._modules.enclosing(is_backward), direction)
        entry = self._recorder.open(f"{label}.{number}.{direction}", parent, is_backward)
        if kind is Kind.COLLECTIVE:
            entry.withhold_values("a collective's buffer, which may be unset or changing")
        elif kind is Kind.HIGHER_ORDER:
            self.warn(f"the operators within {operator.name} were not seen")
        if operator.ignores_first or operator.scatters:
            args = (None, *args[1:])
        if operator.out_arguments:
            kwargs = {key: it for key, it in kwargs.items() if key not in operator.out_arguments}
        entry.add_inputs(args, kwargs)
        return entry

    def operator_ends(self, begun: DumpEntry, output: object) -> None:
        begun.add_output(None if output is RAISED else output)
        begun.close()


def _entry_of(call: Call | None, direction: str) -> str | None:
    """As in msprobe, a model that only holds other modules is no entry's parent."""
    return None if call is None or call.is_only_container else call.entry(direction)
