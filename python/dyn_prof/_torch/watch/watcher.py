"""Shows watchpoints the tensors that the module hooks see. Rust decides the rest."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.utils._python_dispatch import _disable_current_modes

from dyn_prof._native import Observer
from dyn_prof._torch import pause, skip_update
from dyn_prof._torch.find_models import find_models
from dyn_prof._torch.hooks import compiled
from dyn_prof._torch.hooks.calls import Call, Grads, Listener
from dyn_prof._torch.hooks.communication import CommunicationHooks
from dyn_prof._torch.hooks.modules import ModuleHooks
from dyn_prof._torch.hooks.names import join, parameters_in, unwrapped, walk
from dyn_prof._torch.hooks.scaling import ScalingHooks
from dyn_prof._torch.scopes import is_capturing_graph
from dyn_prof._torch.watch.shards import Shards

# A module's path, the name of its entry in a dump, and the number of its stack.
_Place = tuple[str, str, int | None]
_NOTHING: dict[str, Any] = {}


class _Moment:
    """Not an enum, whose members are slow to reach."""

    OUTPUT = 0
    RECEIVED_GRADIENT = 1
    PASSED_GRADIENT = 2
    WEIGHT = 3
    GRADIENT = 4
    UPDATE = 5
    BUFFER = 6
    LOSS = 7
    SENT = 8
    DELIVERED = 9


class _Sources(NamedTuple):
    """What a call made its tensors from."""

    inputs: dict[str, Any] = _NOTHING
    weights: dict[str, Any] = _NOTHING
    buffers: dict[str, Any] = _NOTHING
    end: int | None = None
    """In a backward pass, the number of the first node after the call's own."""
    is_local: bool = False
    """Whether it is known that nothing came from another rank during the call."""


_NO_SOURCES = _Sources()


class Watcher(Listener):
    """A call's `data` is its arguments while it runs, and then the number of its stack."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._hooks = ModuleHooks("watch", self)
        self._scaling = ScalingHooks(observer.set_scaling, self.fail)
        sent, delivered = (partial(self._exchange, it) for it in (_Moment.SENT, _Moment.DELIVERED))
        self._communication = CommunicationHooks(sent, delivered, self.fail)
        self._has_begun = False
        self._deliveries = 0
        # One for the loss waits for the first module of the backward pass, to have its gradient.
        self._pause: tuple[str, str, dict[str, torch.Tensor]] | None = None
        self._moments: set[int] = set()
        self._wants_weights = self._may_stop_job = False
        # The modules that have run, with the names of the weights whose update is watched.
        self._used: WeakKeyDictionary[torch.nn.Module, tuple[_Place, set[str]]]
        self._used = WeakKeyDictionary()
        self._shards = Shards()

    def begin_step(self) -> None:
        self._moments = {it for it in range(_Moment.DELIVERED + 1) if self._observer.concerns(it)}
        self._hooks.follows_backward = _Moment.PASSED_GRADIENT in self._moments
        self._hooks.reports_early = _Moment.RECEIVED_GRADIENT in self._moments
        self._hooks.follows_parameters = _Moment.GRADIENT in self._moments
        self._wants_weights = bool(self._moments & {_Moment.WEIGHT, _Moment.UPDATE})
        self._may_stop_job = self._observer.may_stop_job()
        if _Moment.UPDATE in self._moments:
            self._shards = Shards()
        self._hooks.install()
        self._has_begun = False
        follows_back = self._hooks.follows_backward or self._hooks.follows_parameters
        self._scaling.set_wanted(follows_back or _Moment.UPDATE in self._moments)
        self._communication.set_wanted(_Moment.SENT in self._moments)

    def end_step(self) -> None:
        skip_update.forget_state()
        self._pause = None
        self._hooks.begin_step()
        if is_skipped := self._scaling.end_step():
            self._observer.skip_update()
        used, self._used = list(self._used.items()), WeakKeyDictionary()
        judged: set[str] = set()
        for module, (place, names) in used:
            # A module that only its sibling calls, as T5's embedding, counts for its parent too.
            names = {key for key in names if join(place[0], key) not in judged}
            judged.update(join(place[0], key) for key in names)
            if names and not is_skipped:
                weights = {key: it for key, it in parameters_in(module).items() if key in names}
                self._see(_Moment.UPDATE, place, self._shards.of(module, weights))
        self._observer.end_step()
        self._end_pass({})
        if compiled.has_run():
            self.warn(compiled.UNSEEN)

    def idle(self) -> None:
        for hooks in (self._hooks, self._scaling, self._communication):
            hooks.remove()
        self._used.clear()
        self._pause = None
        skip_update.forget_state()
        if self._observer.is_waiting():
            self.warn("some tensors were not judged: a CUDA graph was being captured")
        self._observer.end_step()

    def recheck(self) -> None:
        self._observer.set_scaling(ScalingHooks.current)
        for prefix, model in find_models().items():
            for path, module in walk(model, prefix):
                place = path, join("Module", path, type(unwrapped(module)).__name__), None
                weights = {key: it for key, it in module._parameters.items() if it is not None}
                grads = {f"{key}.grad": it.grad for key, it in weights.items() if it.is_leaf}
                self._see(_Moment.WEIGHT, place, weights)
                self._see(_Moment.GRADIENT, place, grads)
                self._recheck_activations(place, weights)
                self._see(_Moment.BUFFER, place, dict(module._buffers.items()))
        self._end_pass({})

    def _recheck_activations(self, place: _Place, weights: dict[str, Any]) -> None:
        def side(name: str) -> dict[str, torch.Tensor]:
            stem = join(place[0], name) + "."
            named = pause.activations().items()
            return {f"{name}.{key[len(stem) :]}": it for key, it in named if key.startswith(stem)}

        self._see(_Moment.OUTPUT, place, side("output"), _Sources(side("input"), weights))
        self._see(_Moment.PASSED_GRADIENT, place, side("grad_input"), _Sources(side("grad_output")))

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._has_begun:
            # The job may have imported a scaler or joined other ranks since the step began.
            self._has_begun = True
            self._scaling.update()
            self._communication.update()
        if self._may_stop_job and self._can_use_device():
            skip_update.save_state(call.module, is_outermost=call.parent is None)
        is_in_place = vars(call.module).get("inplace") is True
        if is_in_place and _Moment.OUTPUT in self._moments and self._can_use_device():
            with _disable_current_modes():
                args = tuple(it.detach().clone() if type(it) is torch.Tensor else it for it in args)
        call.data = (args, kwargs, list(map(_version, args))), self._deliveries

    def forward_ends(self, call: Call, output: object, parameters: dict[str, torch.Tensor]) -> None:
        (given, deliveries), call.data = call.data, self._observer.stack()
        if self._wants_weights and parameters and call.module not in self._used:
            self._use(call, _place(call, "forward"), parameters)
        if _Moment.OUTPUT in self._moments and not self._can_skip(_Moment.OUTPUT, output):
            is_local = deliveries == self._deliveries
            sources = _Sources(_inputs(call, *given), parameters, call.buffers(), is_local=is_local)
            self._see(_Moment.OUTPUT, _place(call, "forward"), _outputs(output), sources)
        if _Moment.BUFFER in self._moments and not call.number and (buffers := call.buffers()):
            self._see(_Moment.BUFFER, _place(call, "forward"), buffers)
        if call.parent is None:
            self._end_pass(_inputs(call, *given) | _outputs(output), call.name.path)

    def loss(self, number: int, losses: list[torch.Tensor]) -> None:
        if _Moment.LOSS in self._moments:
            losses = self._scaling.unscaled(losses)
            place = "", f"Loss.{number}.forward", self._observer.stack()
            self._see(_Moment.LOSS, place, {"loss": losses if len(losses) > 1 else losses[0]})

    def after_loss(self) -> None:
        self._hold_if_due({})

    def _hold_if_due(self, activations: dict[str, torch.Tensor]) -> None:
        due, self._pause = self._pause, None
        if due is not None:
            why, module, earlier = due
            pause.hold(why, module, earlier | activations)

    def _use(self, call: Call, place: _Place, parameters: dict[str, torch.Tensor]) -> None:
        self._used[call.module] = place, set()
        if _Moment.WEIGHT in self._moments:
            self._see(_Moment.WEIGHT, place, parameters)
        if _Moment.UPDATE in self._moments and self._can_use_device():
            trained = {key: it for key, it in parameters.items() if it.requires_grad}
            self._observer.remember(place, self._shards.of(call.module, trained))
            self._used[call.module] = place, set(trained)

    def backward_begins(self, call: Call, grads: Grads) -> Grads:
        moment = _Moment.RECEIVED_GRADIENT
        if moment in self._moments and not self._can_skip(moment, grads):
            self._see(moment, _place(call, "backward"), {"grad_output": grads})
        return grads

    def backward_ends(self, call: Call, begun: Grads, grads: Grads) -> None:
        if not self._can_skip(_Moment.PASSED_GRADIENT, grads):
            place = _place(call, "backward")
            sources = _Sources({"grad_output": begun}, end=call.end)
            self._see(_Moment.PASSED_GRADIENT, place, {"grad_input": grads}, sources)

    def parameter_grad(self, call: Call, name: str, grad: torch.Tensor, is_last: bool) -> None:
        if not self._can_skip(_Moment.GRADIENT, grad):
            self._see(_Moment.GRADIENT, _place(call, "parameters_grad"), {f"{name}.grad": grad})

    def backward_is_over(self) -> None:
        self._end_pass({})

    def _exchange(self, moment: int, tensors: list[torch.Tensor]) -> None:
        self._deliveries += moment == _Moment.DELIVERED
        self._see(moment, ("", "", None), {"exchanged": tensors})

    def warn(self, text: str) -> None:
        self._observer.warn(text)

    def fail(self, reason: str) -> None:
        self.warn(f"the rest of a step was not seen: {reason}")

    def _can_skip(self, moment: int, value: object) -> bool:
        return self._pause is None and self._observer.can_skip(moment, value)

    def _see(
        self, moment: int, place: _Place, tensors: dict[str, Any], sources: _Sources = _NO_SOURCES
    ) -> None:
        if not self._can_use_device():
            return
        if due := self._observer.see(moment, place, tensors, sources):
            self._pause = self._pause or (*due, {})
        if self._pause is None:
            return
        activations = pause.name_tensors(place[0], sources.inputs | tensors)
        if moment == _Moment.LOSS:
            self._pause[2].update(activations)
        else:
            self._hold_if_due(activations)

    def _end_pass(self, values: dict[str, Any], path: str = "") -> None:
        # What waits for a device is left for the end of a later pass.
        if not is_capturing_graph() and (due := self._observer.end_pass()):
            pause.hold(*due, pause.name_tensors(path, values))

    def _can_use_device(self) -> bool:
        """Not while a CUDA graph is captured: work would join it, and a wait would void it."""
        if is_capturing := is_capturing_graph():
            self.warn("what a CUDA graph captured was not seen, and neither are its replays")
        return not is_capturing


def _inputs(
    call: Call, args: Sequence[Any], kwargs: dict[str, Any], versions: list[int | None]
) -> dict[str, Any]:
    if not call.callees:
        # An input that it has overwritten would look as broken as its output.
        args = [it if _version(it) == old else None for it, old in zip(args, versions, strict=True)]
    return {"input": args, "kwargs": kwargs}


def _outputs(output: object) -> dict[str, Any]:
    return {"output": output if isinstance(output, (tuple, list)) else (output,)}


def _version(value: object) -> int | None:
    return value._version if type(value) is torch.Tensor and not value.is_inference() else None


def _place(call: Call, direction: str) -> _Place:
    return call.name.path, call.entry(direction), call.data
