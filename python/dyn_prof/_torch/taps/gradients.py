"""A module's backward pass, seen from hooks on the nodes of the graph that it made.

Torch's own backward hooks add nodes to the graph, which reorders sums and forbids in-place
operators. These only listen. No hook holds a node, or the graph would never be freed.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Parameter
from torch.utils._python_dispatch import _disable_current_modes

from dyn_prof._native import find_tensors
from dyn_prof._torch.taps.base import Tap
from dyn_prof._torch.taps.handles import Handles
from dyn_prof._torch.tensors import is_in_captured_graph

if TYPE_CHECKING:
    from dyn_prof._torch.taps.modules import Call, Listener

Grads = list[torch.Tensor | None]
_Shape = torch.Size | None

_AccumulateGrad: Any = torch._C._functions.AccumulateGrad
_current_task = torch._C._current_graph_task_id
next_node_number = torch._C._autograd._get_sequence_nr


class Edges:
    """Where the graph stood as a call began, before an in-place operator could move it."""

    __slots__ = ("count", "first_node", "inputs")

    def __init__(self, args: object, kwargs: object) -> None:
        self.inputs: dict[tuple[object, int], tuple[int, _Shape]] = {}
        """For a node's result or a leaf: which input that is, and its shape if it is a view."""
        tensors, in_objects = find_tensors((args, kwargs) if kwargs else args)
        if in_objects:
            tensors += [it for it in in_objects if it.requires_grad and type(it) is not Parameter]
        self.count = len(tensors)
        for index, tensor in enumerate(tensors):
            if tensor.requires_grad:
                self.inputs.setdefault(_edge(tensor), (index, None))
                if (base := tensor._base) is not None and _covers(tensor, base):
                    self.inputs.setdefault(_edge(base), (index, tensor.shape))
        self.first_node: int = next_node_number()


class _Route:
    """What is known of a call's backward passes before any runs."""

    __slots__ = ("arrivals", "call", "exits", "inputs", "outputs", "task", "through")

    def __init__(self, call: "Call", outputs: int, inputs: int) -> None:
        self.call, self.outputs, self.inputs = call, outputs, inputs
        self.through: list[tuple[int, int]] = []
        """The outputs that are inputs, untouched."""
        self.arrivals = self.exits = 0
        self.task = -1
        """The latest backward pass to come by."""


class _Pass:
    """The gradients of one call in one backward pass, as they come."""

    __slots__ = ("arrived", "awaited", "begun", "left", "passed")

    def __init__(self, route: _Route) -> None:
        self.arrived: Grads | None = [None] * route.outputs
        """Until the listener has them."""
        self.passed: Grads = [None] * route.inputs
        self.awaited, self.left = route.arrivals, route.exits
        self.begun: object = None


class Gradients:
    def __init__(self, tap: Tap, listener: "Listener") -> None:
        self._listener = listener
        self._on_arrival = tap.shielded(self._arrive)
        self._on_exit = tap.shielded(self._exit)
        self._on_parameter = tap.shielded(self._parameter)
        self._on_end = tap.shielded(self._end)
        # A backward pass may come in the step after its forward pass.
        self._hooks, self._older_hooks = Handles(), Handles()
        self._open: dict[_Route, _Pass] = {}
        # The backward passes that are running, each with the callback that torch holds for it.
        self._tasks: dict[int, weakref.ref[Any]] = {}

    def follow(self, call: "Call", edges: Edges, output: object) -> None:
        """Has the listener hear of the backward passes of `call`, which has just returned."""
        outputs, in_objects = find_tensors(output)
        if in_objects:
            outputs += _results_among(in_objects, outputs, edges.first_node)
        route = _Route(call, len(outputs), edges.count)
        tips = set()
        for index, tensor in enumerate(outputs):
            if (node := tensor.grad_fn) is None:
                continue
            route.arrivals += 1
            # An in-place operator on a view takes the view's own node out of the graph.
            base = tensor._base
            if base is not None and (below := base.grad_fn) is not None and _covers(tensor, base):
                self._await(route, below, base.output_nr, index, tensor.shape)
                # A linear layer returns such a view of a tensor that nothing else can use.
                if (
                    len(outputs) == 1
                    and not call.callees
                    and below._sequence_nr() >= edges.first_node
                ):
                    tips.add(below)
                    continue
            self._await(route, node, tensor.output_nr, index, None)
            if same := edges.inputs.get((node, tensor.output_nr)):
                route.through.append((index, same[0]))
            else:
                tips.add(node)
        if edges.inputs:
            self._find_exits(route, tips, edges)

    def begin_step(self) -> None:
        self._older_hooks.remove()
        self._hooks, self._older_hooks = Handles(), self._hooks
        self.forget()

    def forget(self) -> None:
        self._open.clear()
        self._tasks.clear()

    def release(self) -> None:
        self._hooks.remove()
        self._older_hooks.remove()
        self._hooks, self._older_hooks = Handles(), Handles()

    def _await(self, route: _Route, node: Any, slot: int, index: int, shape: _Shape) -> None:
        hook = partial(self._on_arrival, route, slot, index, shape)
        self._hooks.add(node.register_prehook(hook))

    def _find_exits(self, route: _Route, seen: set[Any], edges: Edges) -> None:
        """Hooks each node of the call that hands a gradient to one of its inputs."""
        inputs, first, ahead = edges.inputs, edges.first_node, list(seen)
        while ahead:
            node, exits = ahead.pop(), []
            for slot, edge in enumerate(node.next_functions):
                if (before := edge[0]) is None:
                    continue
                is_leaf = type(before) is _AccumulateGrad
                if found := inputs.get((id(before.variable), 0) if is_leaf else edge):
                    exits.append((slot, *found))
                elif not is_leaf and before not in seen and before._sequence_nr() >= first:
                    seen.add(before)
                    ahead.append(before)
            if exits:
                route.exits += 1
                hook = partial(self._on_exit, route, exits)
                self._hooks.add(node.register_hook(hook))

    def follow_parameters(self, call: "Call", parameters: dict[str, torch.Tensor]) -> None:
        module = call.module
        trained = {name: it for name, it in parameters.items() if it.requires_grad}
        # What a repeat is given in place of the parameters may get no gradient.
        if self._hooks.has(module, None if call.is_repeat else trained):
            return
        self._older_hooks.unhook(module)
        self._hooks.unhook(module)
        on_grad = partial(self._on_parameter, call, set(), frozenset(trained))
        self._hooks.hook(module, call.callees, trained, on_grad)

    def _arrive(self, route: _Route, slot: int, index: int, shape: _Shape, grads: Grads) -> None:
        if (grad := grads[slot]) is None:
            return
        if route.task != (task := _current_task()):
            if task not in self._tasks:
                self._watch_for_end(task)
            route.task, self._open[route] = task, _Pass(route)
        state = self._open.get(route)
        if state is None or state.arrived is None or state.arrived[index] is not None:
            return
        state.arrived[index] = _shaped(grad, shape)
        state.awaited -= 1
        if not state.awaited:
            self._begin(route, state)
            if not state.left:
                self._finish(route)

    def _exit(
        self, route: _Route, exits: list[tuple[int, int, _Shape]], grads: Grads, _: object
    ) -> None:
        if (state := self._open.get(route)) is None:
            return
        for slot, index, shape in exits:
            if (grad := grads[slot]) is not None:
                _add(state.passed, index, _shaped(grad, shape))
        state.left -= 1
        if not state.left:
            self._finish(route)

    def _begin(self, route: _Route, state: _Pass) -> None:
        arrived, state.arrived = state.arrived, None
        if arrived is not None:
            for output, index in route.through:
                if (grad := arrived[output]) is not None:
                    _add(state.passed, index, grad)
            state.begun = self._listener.backward_begins(route.call, arrived)

    def _finish(self, route: _Route) -> None:
        state = self._open.pop(route)
        self._begin(route, state)
        self._listener.backward_ends(route.call, state.begun, state.passed)

    def _parameter(
        self, call: "Call", absent: set[str], names: frozenset[str], name: str, grad: Any
    ) -> None:
        if name not in absent:
            absent.update(names)
        absent.discard(name)
        if (task := _current_task()) not in self._tasks:
            self._watch_for_end(task)
        if grad is not None:
            self._listener.parameter_grad(call, name, grad, not absent)

    def _watch_for_end(self, task: int) -> None:
        on_end = partial(self._on_end, task)
        self._tasks[task] = weakref.ref(on_end, partial(self._abandon, task))
        torch.autograd.Variable._execution_engine.queue_callback(on_end)

    def _abandon(self, task: int, _: object) -> None:
        """Torch has dropped the callback without calling it, since the pass raised."""
        self._tasks.pop(task, None)
        for route in [it for it in list(self._open) if it.task == task]:
            self._open.pop(route, None)

    def _end(self, task: int) -> None:
        """Some outputs may have had no part in the loss, and some inputs no use for a gradient."""
        for route in reversed([it for it in list(self._open) if it.task == task]):
            self._finish(route)
        self._tasks.pop(task, None)
        if not self._tasks:
            self._listener.backward_is_over()


def _results_among(
    in_objects: list[torch.Tensor], outputs: list[torch.Tensor], first_node: int
) -> list[torch.Tensor]:
    """Those that the call made, and did not itself go on to use, as it does a cache's keys.

    The gradients of the others come from within the call or before it, and are not its input.
    """
    used = {it.grad_fn for it in outputs} - {None}
    ahead: list[Any] = list(used)
    while ahead:
        for before, _ in ahead.pop().next_functions:
            if before is not None and before not in used and before._sequence_nr() >= first_node:
                used.add(before)
                ahead.append(before)
    unused = (it for it in in_objects if it.grad_fn not in used)
    return [it for it in unused if (node := it.grad_fn) and node._sequence_nr() >= first_node]


def _edge(tensor: torch.Tensor) -> tuple[object, int]:
    node = tensor.grad_fn
    return (id(tensor), 0) if node is None else (node, tensor.output_nr)


def _covers(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether `view` is only another shape of `base`."""
    if base.is_nested or view.is_nested or base.numel() != view.numel():
        return False
    return base.is_contiguous() and view.is_contiguous()


def _shaped(grad: torch.Tensor, shape: _Shape) -> torch.Tensor:
    if shape is None or is_in_captured_graph(grad):
        return grad
    return _unseen(torch.reshape, grad, shape)


def _add(sums: Grads, index: int, grad: torch.Tensor) -> None:
    earlier = sums[index]
    # The sum would become part of the job's graph, in which no values are seen anyway.
    if earlier is None or is_in_captured_graph(grad):
        sums[index] = grad
    else:
        sums[index] = _unseen(torch.add, earlier, grad)


def _unseen(operator: Callable[..., torch.Tensor], *arguments: object) -> torch.Tensor:
    """Runs an operator of our own, out of sight of modes and of autograd."""
    if not torch._C._len_torch_dispatch_stack() and not torch.is_grad_enabled():
        return operator(*arguments)
    with _disable_current_modes(), torch.no_grad():
        return operator(*arguments)
