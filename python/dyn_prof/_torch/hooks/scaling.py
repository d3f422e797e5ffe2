"""The loss scale of each backward pass, from torch's `GradScaler` and from DeepSpeed."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from dyn_prof import _native
from dyn_prof._torch import patching
from dyn_prof._torch.hooks import compiled
from dyn_prof._torch.hooks.functions import Arguments, FunctionHooks
from dyn_prof._torch.scopes import in_backward, is_capturing_graph
from dyn_prof._torch.tensors import tensors_in

_engine = torch.autograd.Variable._execution_engine
# A job may scale losses that it never starts a backward pass from.
_MAX_LOSSES = 64


class Scaling(NamedTuple):
    scale: float
    min_scale: float = 1.0
    is_dynamic: bool = True
    is_loss_finite: bool = True


_Reader = Callable[[Any], Scaling | None]


class ScalingHooks(FunctionHooks):
    """Tells `on_change` as a scaled backward pass begins, and with None as it ends."""

    current: ClassVar[Scaling | None] = None
    """For whoever looks at the gradients of a job that is paused within that pass."""

    def __init__(
        self, on_change: Callable[[Scaling | None], None], fail: Callable[[str], None]
    ) -> None:
        super().__init__(fail)
        self._on_change = on_change
        self._on_pass = self.contained(self._begin_pass)
        # That of a pipeline's schedule, since only its last stage has a loss.
        self._usual: Scaling | None = None
        self._losses: list[torch.Tensor] = []
        # The step's scaler, and its scale then.
        self._latest: tuple[Any, float] | None = None

    def unscaled(self, roots: list[torch.Tensor]) -> list[torch.Tensor]:
        """The losses that were scaled for the backward pass from `roots`, as they were before."""
        losses, self._losses = self._losses, []
        if not losses or is_capturing_graph():
            return roots
        # Scaling makes no NaN, so the job has added one since.
        return roots if _has_nan(roots) and _are_finite(losses) else losses

    def end_step(self) -> bool:
        """Returns whether a scaler has skipped the step's update."""
        latest, self._latest, self._losses = self._latest, None, []
        # A backward pass that raised has not said that it is over.
        if not in_backward():
            self._set(self._usual)
        if latest is None or is_capturing_graph():
            return False
        with _disable_current_modes():
            return _has_skipped(*latest)

    def _attach(self) -> None:
        for kind in _with_subclasses(torch.amp.GradScaler):
            if self._lacks(kind, "scale"):
                on_loss = partial(self._follow, _of_torch)
                self._replace(kind, "scale", self._hooked(kind.scale, on_loss))
        if engine := _loaded("deepspeed.runtime.engine", "DeepSpeedEngine"):
            for name in ("backward", "scale"):
                self._wrap(engine, name, self._around_loss)
        if engine := _loaded("deepspeed.runtime.pipe.engine", "PipelineEngine"):
            self._wrap(engine, "_exec_schedule", self._around_schedule)

    def _wrap(self, owner: type, name: str, around: patching.Around) -> None:
        """For what may run compiled code."""
        if self._lacks(owner, name):
            self._replace(owner, name, patching.wrapped(getattr(owner, name), around))

    def _forget(self) -> None:
        self._losses, self._latest = [], None
        self._set_usual(None)

    def _around_loss(self, engine: Any, loss: object, *_: object, **__: object) -> patching.Steps:
        if self.is_live:
            self._follow(_of_deepspeed, (engine, loss))
        yield

    def _around_schedule(self, engine: Any, *_: object, **__: object) -> patching.Steps:
        if self.is_live and (scaling := _of_deepspeed(engine)):
            self._latest = engine, scaling.scale
            self._set_usual(scaling)
        yield
        self._set_usual(None)

    def _set_usual(self, scaling: Scaling | None) -> None:
        self._usual = scaling
        self._set(scaling)

    def _set(self, scaling: Scaling | None) -> None:
        ScalingHooks.current = scaling
        self._on_change(scaling)

    def _follow(self, read: _Reader, arguments: Arguments) -> None:
        """A pass is scaled if it comes by a loss that was given to a scaler."""
        if is_capturing_graph() or compiled.is_tracing() or compiled.is_faking():
            return
        losses = tensors_in(arguments[1:2])
        with _disable_current_modes():
            if (scaling := read(arguments[0])) is None:
                return
            self._losses += [it.detach() for it in losses if it.numel() == 1]
            del self._losses[:-_MAX_LOSSES]
        self._latest = arguments[0], scaling.scale
        hook = partial(self._on_pass, scaling._replace(is_loss_finite=_are_finite(losses)))
        for loss in losses:
            if loss.grad_fn is not None:
                loss.grad_fn.register_prehook(hook)

    def _begin_pass(self, scaling: Scaling, _: object) -> None:
        self._set(scaling)
        # After the callbacks that are yet to be queued, in which gradients are still seen.
        end = self.contained(lambda: self._set(self._usual))
        _engine.queue_callback(lambda: _engine.queue_callback(end))


def _has_nan(tensors: list[torch.Tensor]) -> bool:
    return any(it["nan_count"] for it in _native.measure_tensors(tensors))


def _are_finite(tensors: list[torch.Tensor]) -> bool:
    return not any(it["nan_count"] or it["inf_count"] for it in _native.measure_tensors(tensors))


def _of_torch(scaler: Any) -> Scaling | None:
    return Scaling(scaler.get_scale()) if scaler.is_enabled() else None


def _of_deepspeed(engine: Any) -> Scaling | None:
    optimizer = engine.optimizer
    if not engine.fp16_enabled() or (scale := getattr(optimizer, "loss_scale", None)) is None:
        return None
    min_scale = getattr(getattr(optimizer, "loss_scaler", None), "min_scale", 1)
    return Scaling(float(scale), float(min_scale), bool(engine.dynamic_loss_scale()))


def _has_skipped(scaler: Any, scale: float) -> bool:
    if not isinstance(scaler, torch.amp.GradScaler):
        return bool(getattr(scaler.optimizer, "overflow", False))
    # It has its findings until `update`, which lowers the scale for them.
    states = getattr(scaler, "_per_optimizer_states", {}).values()
    found = (it for state in states for it in state["found_inf_per_device"].values())
    return scaler.get_scale() < scale or any(found)


def _with_subclasses(kind: Any) -> Iterator[Any]:
    """FSDP's scaler does not call torch's."""
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)
