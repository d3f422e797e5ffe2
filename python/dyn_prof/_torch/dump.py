"""The task `dump`: names the calls that the taps see, and hands their tensors to the recorder."""

import contextlib
from collections import Counter
from typing import Any

import torch

from dyn_prof._native import Capture, DumpEntry, DumpRecorder
from dyn_prof._torch.taps import compiled
from dyn_prof._torch.taps.base import Tap, in_backward
from dyn_prof._torch.taps.gradients import Grads
from dyn_prof._torch.taps.modules import Call, ModuleTap
from dyn_prof._torch.taps.operators import OperatorTap
from dyn_prof._torch.taps.schemas import Kind, Operator
from dyn_prof.backend import Probe


class DumpProbe(Probe):
    name = "torch"

    def __init__(self, capture: Capture) -> None:
        options = capture.request["dump"]
        self._capture = capture
        self._is_eager = options["force_eager"]
        self._recorder = DumpRecorder(capture)
        self._modules = _Modules(self._recorder, capture)
        self._operators = _Operators(self._recorder, capture, self._modules)
        self._taps: list[Tap] = {
            "L0": [self._modules.tap],
            "L1": [self._operators.tap],
            "mix": [self._modules.tap, self._operators.tap],
        }[options["level"]]
        # A dispatch mode belongs to one thread.
        self.thread_bound = self._operators.tap in self._taps
        self._installed = contextlib.ExitStack()
        self._is_recording = False

    def start(self, step: int) -> None:
        self.step(step)

    def step(self, step: int) -> None:
        self._modules.begin_step()
        self._operators.begin_step()
        was_recording, self._is_recording = self._is_recording, self._recorder.begin_step(step)
        if not self._is_recording:
            self._installed.close()
        elif not was_recording:
            if self._is_eager:
                self._installed.enter_context(compiled.run_eagerly())
            for tap in self._taps:
                self._installed.callback(tap.remove)
                tap.install()

    def stop(self) -> None:
        self._installed.close()
        self._modules.begin_step()
        self._recorder.stop()
        if compiled.is_in_use() and not self._is_eager:
            self._capture.warn(
                f"{compiled.UNSEEN}; set force_eager to see inside, which can change its numbers"
            )

    def close(self) -> None:
        # If `stop` never came, the taps must at least fall silent.
        self._installed.close()


class _Recording:
    def __init__(self, recorder: DumpRecorder, capture: Capture) -> None:
        self._recorder = recorder
        self._capture = capture

    def warn(self, text: str) -> None:
        self._capture.warn(text)

    def fail(self, reason: str) -> None:
        self._capture._fail(f"the dump could not go on: {reason}")


class _Modules(_Recording):
    """A call's note is its entry while it runs, and then its stack."""

    def __init__(self, recorder: DumpRecorder, capture: Capture) -> None:
        super().__init__(recorder, capture)
        self.tap = ModuleTap("dump", self)
        self._backward: list[Call] = []
        self._grads: dict[Call, DumpEntry] = {}
        self._grad_counts: Counter[str] = Counter()
        self._backward_names: set[str] = set()

    def begin_step(self) -> None:
        self.backward_is_over()
        self._grad_counts.clear()
        self._backward_names.clear()
        self.tap.begin_step()

    def enclosing(self, is_backward: bool) -> str | None:
        """The entry of the module that is running."""
        if is_backward:
            return _entry_of(self._backward[-1] if self._backward else None, "backward")
        return _entry_of(self.tap.current(), "forward")

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parent = _entry_of(call.parent, "forward")
        call.note = entry = self._recorder.open(call.entry("forward"), parent, False)
        if _has_entry(call):
            entry.add_inputs(args, kwargs)

    def forward_ends(self, call: Call, output: object, parameters: dict[str, torch.Tensor]) -> None:
        entry = call.note
        if _has_entry(call) or not call.callees or parameters:
            entry.add_output(output)
            entry.add_parameters(parameters)
            call.note = entry.close()
        else:
            call.note = entry.discard()

    def backward_begins(self, call: Call, grads: Grads) -> DumpEntry | None:
        if not _has_entry(call):
            return None
        self._backward.append(call)
        parent = _entry_of(call.parent, "backward")
        entry = self._recorder.open(self._unused(call), parent, True, call.note)
        entry.add_inputs(grads, None)
        return entry

    def _unused(self, call: Call) -> str:
        """A second pass through one graph takes a number that no forward call has."""
        name, number = call.entry("backward"), self.tap.calls_of(call.name)
        while name in self._backward_names:
            name, number = f"{call.name.label}.backward.{number}", number + 1
        self._backward_names.add(name)
        return name

    def backward_ends(self, call: Call, begun: DumpEntry | None, grads: Grads) -> None:
        if begun is not None:
            self._backward.remove(call)
            begun.add_output(grads)
            begun.close()

    def parameter_grad(self, call: Call, name: str, grad: torch.Tensor, is_last: bool) -> None:
        if call not in self._grads:
            label = call.name.label
            own = f"{label}.parameters_grad.{self._grad_counts[label]}"
            self._grad_counts[label] += 1
            parent = _entry_of(call.parent, "backward")
            self._grads[call] = self._recorder.open(own, parent, True, call.note)
        self._grads[call].add_gradient(name, grad)
        if is_last:
            self._grads.pop(call).close()

    def backward_is_over(self) -> None:
        for call in list(self._grads):
            self._grads.pop(call).close()


class _Operators(_Recording):
    def __init__(self, recorder: DumpRecorder, capture: Capture, modules: _Modules) -> None:
        super().__init__(recorder, capture)
        self.tap = OperatorTap(self)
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
        name = f"{label}.{number}.{'backward' if is_backward else 'forward'}"
        entry = self._recorder.open(name, self._modules.enclosing(is_backward), is_backward)
        if kind is Kind.COLLECTIVE:
            entry.withhold_values("a collective's buffer, which may be unset or changing")
        elif kind is Kind.HIGHER_ORDER:
            self.warn(f"the operators within {operator.name} were not seen")
        if operator.ignores_first:
            args = (None, *args[1:])
        if operator.out_arguments:
            kwargs = {key: it for key, it in kwargs.items() if key not in operator.out_arguments}
        entry.add_inputs(args, kwargs)
        return entry

    def operator_ends(self, begun: DumpEntry, output: object) -> None:
        begun.add_output(output)
        begun.close()


def _has_entry(call: Call) -> bool:
    """As in msprobe, a model that only holds other modules has none of its own."""
    module = call.module
    return bool(
        call.name.path or module._parameters or not module._modules or compiled.holds(module)
    )


def _entry_of(call: Call | None, direction: str) -> str | None:
    return call.entry(direction) if call is not None and _has_entry(call) else None
