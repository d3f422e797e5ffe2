"""A module's backward pass, seen from hooks on the nodes of the graph that it made.

Torch's own backward hooks add nodes to the graph, which reorders sums and forbids in-place
operators. These only listen. No hook holds a node, or the graph would never be freed.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from dyn_prof._torch.taps.base import Tap, tensors_in

if TYPE_CHECKING:
    from torch.utils.hooks import RemovableHandle

    from dyn_prof._torch.taps.modules import Call, Listener

Grads = list[torch.Tensor | None]
_Shape = torch.Size | None

_next_node_number = torch._C._autograd._get_sequence_nr  # type: ignore[attr-defined]


class Edges:
    """Where the graph stood as a call began, before an in-place operator could move it."""

    __slots__ = ("count", "first_node", "inputs")

    def __init__(self, args: object, kwargs: object) -> None:
        self.inputs: dict[tuple[object, int], tuple[int, _Shape]] = {}
        """For a node's result or a leaf: which input that is, and its shape if it is a view."""
        self.count = 0
        for tensor in tensors_in((args, kwargs)):
            if tensor.requires_grad:
                self.inputs.setdefault(_edge(tensor), (self.count, None))
                if (base := _whole_base(tensor)) is not None:
                    self.inputs.setdefault(_edge(base), (self.count, tensor.shape))
            self.count += 1
        self.first_node: int = _next_node_number()


class _Pass:
    """The gradients of one call, as they come."""

    __slots__ = ("arrived", "awaited", "begun", "call", "has_begun", "left", "passed", "through")

    def __init__(self, call: "Call", outputs: int, inputs: int) -> None:
        self.call = call
        self.arrived: Grads = [None] * outputs
        self.passed: Grads = [None] * inputs
        self.through: list[tuple[int, int]] = []
        """The outputs that are inputs, untouched."""
        self.awaited = 0
        self.left = 0
        self.has_begun = False
        self.begun: object = None


class Gradients:
    def __init__(self, tap: Tap, listener: "Listener") -> None:
        self._listener = listener
        self._on_arrival = tap.shielded(self._arrive)
        self._on_exit = tap.shielded(self._exit)
        self._on_parameter = tap.shielded(self._parameter)
        self._on_end = tap.shielded(self._end)
        self._handles: list[RemovableHandle] = []
        self._hooked: list[torch.Tensor] = []
        self._owners: set[int] = set()
        self._open: dict[_Pass, int] = {}
        self._tasks: set[int] = set()

    def follow(
        self, call: "Call", edges: Edges, output: object, parameters: dict[str, torch.Tensor]
    ) -> None:
        """Has the listener hear of the backward pass of `call`, which has just returned."""
        if parameters and id(call.module) not in self._owners:
            self._follow_parameters(call, parameters)
        outputs = list(tensors_in(output))
        state = _Pass(call, len(outputs), edges.count)
        tips = []
        for index, tensor in enumerate(outputs):
            if (node := tensor.grad_fn) is None:
                continue
            state.awaited += 1
            self._await(state, node, tensor.output_nr, index, None)
            # An in-place operator on a view takes the view's own node out of the graph.
            if (base := _whole_base(tensor)) is not None and base.grad_fn is not None:
                self._await(state, base.grad_fn, base.output_nr, index, tensor.shape)
            if same := edges.inputs.get((node, tensor.output_nr)):
                state.through.append((index, same[0]))
            else:
                tips.append(node)
        if edges.inputs:
            self._find_exits(state, tips, edges)

    def release(self) -> None:
        for handle in self._handles:
            handle.remove()
        for tensor in self._hooked:
            if not tensor._backward_hooks:
                tensor._backward_hooks = None
        self._handles, self._hooked, self._owners, self._open, self._tasks = (
            [],
            [],
            set(),
            {},
            set(),
        )

    def _await(self, state: _Pass, node: Any, slot: int, index: int, shape: _Shape) -> None:
        hook = partial(self._on_arrival, state, slot, index, shape)
        self._handles.append(node.register_prehook(hook))

    def _find_exits(self, state: _Pass, ahead: list[Any], edges: Edges) -> None:
        """Hooks each node of the call that hands a gradient to one of its inputs."""
        inputs, first, seen = edges.inputs, edges.first_node, set(ahead)
        ahead = list(seen)
        while ahead:
            node, exits = ahead.pop(), []
            for slot, edge in enumerate(node.next_functions):
                if (before := edge[0]) is None:
                    continue
                leaf = getattr(before, "variable", None)
                if found := inputs.get(edge if leaf is None else (id(leaf), 0)):
                    exits.append((slot, *found))
                elif leaf is None and before not in seen and before._sequence_nr() >= first:
                    seen.add(before)
                    ahead.append(before)
            if exits:
                state.left += 1
                self._handles.append(node.register_hook(partial(self._on_exit, state, exits)))

    def _follow_parameters(self, call: "Call", parameters: dict[str, torch.Tensor]) -> None:
        self._owners.add(id(call.module))
        trained = {name: it for name, it in parameters.items() if it.requires_grad}
        absent: set[str] = set()
        for name, tensor in trained.items():
            if tensor._backward_hooks is None and tensor.is_leaf:
                self._hooked.append(tensor)
            hook = partial(self._on_parameter, call, name, absent, frozenset(trained))
            self._handles.append(tensor.register_hook(hook))

    def _arrive(self, state: _Pass, slot: int, index: int, shape: _Shape, grads: Grads) -> None:
        if state.has_begun or state.arrived[index] is not None or (grad := grads[slot]) is None:
            return
        state.arrived[index] = _shaped(grad, shape)
        self._open[state] = self._watch_for_end()
        state.awaited -= 1
        if not state.awaited:
            self._begin(state)
            if not state.left:
                self._finish(state)

    def _exit(
        self, state: _Pass, exits: list[tuple[int, int, _Shape]], grads: Grads, _: object
    ) -> None:
        if state not in self._open:
            return
        for slot, index, shape in exits:
            if (grad := grads[slot]) is not None:
                _add(state.passed, index, _shaped(grad, shape))
        state.left -= 1
        if not state.left:
            self._finish(state)

    def _begin(self, state: _Pass) -> None:
        state.has_begun = True
        for output, index in state.through:
            if (grad := state.arrived[output]) is not None:
                _add(state.passed, index, grad)
        arrived, state.arrived = state.arrived, []
        state.begun = self._listener.backward_begins(state.call, arrived)

    def _finish(self, state: _Pass) -> None:
        if not state.has_begun:
            self._begin(state)
        self._open.pop(state, None)
        passed, state.passed = state.passed, []
        self._listener.backward_ends(state.call, state.begun, passed)

    def _parameter(
        self, call: "Call", name: str, absent: set[str], names: frozenset[str], grad: Any
    ) -> None:
        if name not in absent:
            absent.update(names)
        absent.discard(name)
        self._watch_for_end()
        if grad is not None:
            self._listener.parameter_grad(call, name, grad, not absent)

    def _watch_for_end(self) -> int:
        task = torch._C._current_graph_task_id()
        if task not in self._tasks:
            self._tasks.add(task)
            torch.autograd.Variable._execution_engine.queue_callback(partial(self._on_end, task))
        return task

    def _end(self, task: int) -> None:
        """Some outputs may have had no part in the loss, and some inputs no use for a gradient."""
        for state in reversed([it for it, its_task in self._open.items() if its_task == task]):
            self._finish(state)
        self._tasks.discard(task)
        if not self._tasks:
            self._listener.backward_is_over()


def _edge(tensor: torch.Tensor) -> tuple[object, int]:
    node = tensor.grad_fn
    return (id(tensor), 0) if node is None else (node, tensor.output_nr)


def _whole_base(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor that `tensor` is only another shape of."""
    base = tensor._base
    if base is None or base.is_nested or tensor.is_nested or base.numel() != tensor.numel():
        return None
    return base if base.is_contiguous() and tensor.is_contiguous() else None


def _shaped(grad: torch.Tensor, shape: _Shape) -> torch.Tensor:
    if shape is None:
        return grad
    with _disable_current_modes(), torch.no_grad():
        return grad.reshape(shape)


def _add(sums: Grads, index: int, grad: torch.Tensor) -> None:
    if (earlier := sums[index]) is None:
        sums[index] = grad
    else:
        with _disable_current_modes(), torch.no_grad():
            sums[index] = earlier + grad
