"""A module's backward pass, seen from hooks on the nodes of the graph that it made.

Torch's own backward hooks add nodes to the graph, which reorders sums and forbids in-place
operators. These only listen. No hook holds a node, or the graph would never be freed.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import Parameter
from torch.utils._python_dispatch import _disable_current_modes

from dyn_prof._native import find_tensors
from dyn_prof._torch import threads
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.hooks.calls import Call, Grads, Listener
from dyn_prof._torch.hooks.handles import Handles, Owner
from dyn_prof._torch.tensors import is_in_captured_graph

_Shape = torch.Size | None
_Exits = list[tuple[int, int, _Shape]]
"""For a node: the slot of each gradient that it hands to an input, that input, and its shape."""

_AccumulateGrad: Any = torch._C._functions.AccumulateGrad
_CustomNode = torch.autograd.function.BackwardCFunction
_current_task = torch._C._current_graph_task_id
next_node_number = torch._C._autograd._get_sequence_nr


class Edges:
    """Where the graph stood as a call began, before an in-place operator could move it."""

    __slots__ = ("count", "first_node", "has_leaves", "inputs")

    def __init__(self, args: object, kwargs: object) -> None:
        self.inputs: dict[tuple[object, int], tuple[int, _Shape]] = {}
        """For a node's result or a leaf: which input that is, and its shape if it is a view."""
        tensors, in_objects = find_tensors((args, kwargs) if kwargs else args)
        if in_objects:
            tensors += [it for it in in_objects if it.requires_grad and type(it) is not Parameter]
        self.count, self.has_leaves = len(tensors), False
        for index, tensor in enumerate(tensors):
            if tensor.requires_grad:
                self._add(tensor, index, None)
                if (base := tensor._base) is not None and _covers(tensor, base):
                    self._add(base, index, tensor.shape)
        self.first_node: int = next_node_number()

    def _add(self, tensor: torch.Tensor, index: int, shape: _Shape) -> None:
        if (node := tensor.grad_fn) is None:
            self.has_leaves = True
            self.inputs.setdefault((id(tensor), 0), (index, shape))
        else:
            self.inputs.setdefault((node, tensor.output_nr), (index, shape))


@dataclass(slots=True, eq=False)
class _Plan:
    """What is known of a call's backward passes before any runs."""

    call: Call
    outputs: int
    inputs: int
    through: list[tuple[int, int]]
    """The outputs that are inputs, untouched."""
    arrivals: int
    exits: int
    task: int = -1
    """The latest backward pass to come by."""


class _Pass:
    """The gradients of one call in one backward pass, as they come."""

    __slots__ = ("arrived", "awaited", "begun", "left", "passed")

    def __init__(self, plan: _Plan) -> None:
        self.arrived: Grads | None = [None] * plan.outputs
        """Until the listener has them."""
        self.passed: Grads = [None] * plan.inputs
        self.awaited, self.left = plan.arrivals, plan.exits
        self.begun: object = None


class Gradients:
    def __init__(self, hooks: Hooks, listener: Listener) -> None:
        self._listener = listener
        self._on_arrival = hooks.contained(self._arrive)
        self._on_exit = hooks.contained(self._exit)
        self._on_node = hooks.contained(self._pass_node)
        self._on_parameter = hooks.contained(self._parameter)
        self._on_end = hooks.contained(self._end)
        # A backward pass may come in the step after its forward pass.
        self._hooks, self._older_hooks = Handles(), Handles()
        self._open: dict[_Plan, _Pass] = {}
        # The backward passes that are running, each with the callback that torch holds for it.
        self._tasks: dict[int, weakref.ref[Any]] = {}

    def follow(self, call: Call, edges: Edges, output: object, reports_early: bool) -> None:
        """Tells the listener of the backward passes of `call`, which has just returned.

        Unless `reports_early`, it may be told that one began only as that ends, to save a hook.
        """
        outputs, in_objects = find_tensors(output)
        if in_objects:
            outputs += _results_among(in_objects, outputs, edges.first_node)
        arrivals: list[tuple[Any, int, int, _Shape]] = []
        through, tips, count = [], set(), 0
        for index, tensor in enumerate(outputs):
            if (node := tensor.grad_fn) is None:
                continue
            count += 1
            # An in-place operator on a view takes the view's own node out of the graph.
            base = tensor._base
            if base is not None and (below := base.grad_fn) is not None and _covers(tensor, base):
                arrivals.append((below, base.output_nr, index, tensor.shape))
                # A linear layer returns such a view of a tensor that nothing else can use.
                if (
                    len(outputs) == 1
                    and not call.callees
                    and below._sequence_nr() >= edges.first_node
                ):
                    tips.add(below)
                    continue
            slot = tensor.output_nr
            arrivals.append((node, slot, index, None))
            if same := edges.inputs.get((node, slot)):
                through.append((index, same[0]))
            else:
                tips.add(node)
        exits = _exits_below(tips, edges) if tips and edges.inputs else []

        if not reports_early and len(outputs) == len(arrivals) == len(exits) == 1:
            (node, slot, _, shape), (last, passed) = arrivals[0], exits[0]
            # A node of the job's own may overwrite the gradient that it is given.
            if node is last and not isinstance(node, _CustomNode):
                hook = partial(self._on_node, call, slot, shape, passed, edges.count)
                return self._hooks.add(node.register_hook(hook))
        plan = _Plan(call, len(outputs), edges.count, through, count, len(exits))
        for node, slot, index, shape in arrivals:
            hook = partial(self._on_arrival, plan, slot, index, shape)
            self._hooks.add(node.register_prehook(hook))
        for node, passed in exits:
            self._hooks.add(node.register_hook(partial(self._on_exit, plan, passed)))

    def begin_step(self) -> None:
        if threads.is_server():
            # Other requests are in their backward passes, or may begin them many steps from now.
            self._hooks.add_all(self._older_hooks)
        else:
            self._older_hooks.remove()
            self.forget()
        self._hooks, self._older_hooks = Handles(), self._hooks

    def forget(self) -> None:
        self._open.clear()
        self._tasks.clear()

    def release(self) -> None:
        self._hooks.remove()
        self._older_hooks.remove()
        self._hooks, self._older_hooks = Handles(), Handles()

    def follow_parameters(self, call: Call, parameters: dict[str, torch.Tensor]) -> None:
        module = call.module
        trained = {name: it for name, it in parameters.items() if it.requires_grad}
        # What a recomputed call is given in place of the parameters may get no gradient.
        if self._hooks.has(module, None if call.is_recompute else trained):
            return
        self._hooks.unhook(module)
        owner = self._hooks.take_over(self._older_hooks, module, call.callees, trained)
        if owner is None:
            owner = Owner(frozenset(trained), call)
            self._hooks.hook(module, call.callees, trained, owner, self._on_parameter)
        else:
            owner.begin(call)

    def _pass_node(
        self,
        call: Call,
        slot: int,
        shape: _Shape,
        exits: _Exits,
        inputs: int,
        grads: Grads,
        given: Grads,
    ) -> None:
        """The whole backward pass of a call that made a single node."""
        if (arrived := given[slot]) is None:
            return
        if (task := _current_task()) not in self._tasks:
            self._watch_for_end(task)
        passed: Grads = [None] * inputs
        _add_all(passed, exits, grads)
        begun = self._listener.backward_begins(call, [_shaped(arrived, shape)])
        self._listener.backward_ends(call, begun, passed)

    def _arrive(self, plan: _Plan, slot: int, index: int, shape: _Shape, grads: Grads) -> None:
        if (grad := grads[slot]) is None:
            return
        if plan.task != (task := _current_task()):
            if task not in self._tasks:
                self._watch_for_end(task)
            plan.task, self._open[plan] = task, _Pass(plan)
        state = self._open.get(plan)
        if state is None or state.arrived is None or state.arrived[index] is not None:
            return
        state.arrived[index] = grad if shape is None else _shaped(grad, shape)
        state.awaited -= 1
        if not state.awaited:
            self._begin(plan, state)
            if not state.left:
                self._finish(plan)

    def _exit(self, plan: _Plan, exits: _Exits, grads: Grads, _: object) -> None:
        if (state := self._open.get(plan)) is None:
            return
        _add_all(state.passed, exits, grads)
        state.left -= 1
        if not state.left:
            self._finish(plan)

    def _begin(self, plan: _Plan, state: _Pass) -> None:
        arrived, state.arrived = state.arrived, None
        if arrived is not None:
            for output, index in plan.through:
                if (grad := arrived[output]) is not None:
                    _add(state.passed, index, grad)
            state.begun = self._listener.backward_begins(plan.call, arrived)

    def _finish(self, plan: _Plan) -> None:
        # On a server, another thread may have ended the capture.
        if (state := self._open.pop(plan, None)) is None:
            return
        if state.arrived is not None:
            self._begin(plan, state)
        self._listener.backward_ends(plan.call, state.begun, state.passed)

    def _parameter(self, owner: Owner, name: str, grad: Any) -> None:
        key, owner.has_fired = owner.call.backward_pass(), True
        absent = owner.absent.pop(key, owner.names)
        if absent := (absent if name in absent else owner.names) - {name}:
            owner.absent[key] = absent
        if (task := _current_task()) not in self._tasks:
            self._watch_for_end(task)
        if grad is not None:
            self._listener.parameter_grad(owner.call, name, grad, not absent)

    def _watch_for_end(self, task: int) -> None:
        on_end = partial(self._on_end, task)
        self._tasks[task] = weakref.ref(on_end, partial(self._abandon, task))
        torch.autograd.Variable._execution_engine.queue_callback(on_end)

    def _abandon(self, task: int, _: object) -> None:
        """Torch has dropped the callback without calling it, since the pass raised."""
        self._tasks.pop(task, None)
        for plan in [it for it in list(self._open) if it.task == task]:
            self._open.pop(plan, None)

    def _end(self, task: int) -> None:
        """Some outputs may have had no part in the loss, and some inputs no use for a gradient."""
        for plan in reversed([it for it in list(self._open) if it.task == task]):
            self._finish(plan)
        self._tasks.pop(task, None)
        if not self._tasks:
            self._listener.backward_is_over()


def _exits_below(seen: set[Any], edges: Edges) -> list[tuple[Any, _Exits]]:
    """Each node of the call that hands a gradient to one of its inputs."""
    inputs, first, ahead, found = edges.inputs, edges.first_node, list(seen), []
    while ahead:
        node, exits = ahead.pop(), []
        for slot, edge in enumerate(node.next_functions):
            if (before := edge[0]) is None:
                continue
            if type(before) is _AccumulateGrad:
                if edges.has_leaves and (given := inputs.get((id(before.variable), 0))):
                    exits.append((slot, *given))
            elif given := inputs.get(edge):
                exits.append((slot, *given))
            elif before not in seen and before._sequence_nr() >= first:
                seen.add(before)
                ahead.append(before)
        if exits:
            found.append((node, exits))
    return found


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


def _covers(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether `view` is only another shape of `base`."""
    if base.is_nested or view.is_nested or base.numel() != view.numel():
        return False
    return base.is_contiguous() and view.is_contiguous()


def _shaped(grad: torch.Tensor, shape: _Shape) -> torch.Tensor:
    if shape is None or is_in_captured_graph(grad):
        return grad
    return _unseen(torch.reshape, grad, shape)


def _add_all(sums: Grads, exits: _Exits, grads: Grads) -> None:
    for slot, index, shape in exits:
        if (grad := grads[slot]) is None:
            continue
        if shape is None and sums[index] is None:
            sums[index] = grad
        else:
            _add(sums, index, _shaped(grad, shape))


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
