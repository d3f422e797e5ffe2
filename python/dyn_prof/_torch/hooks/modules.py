"""Every call of a module, forward and backward, through torch's global hooks."""

import sys
import threading
from collections import OrderedDict, deque
from typing import Any

import torch
from torch import nn

from dyn_prof._torch.hooks import compiled, global_hooks, hide_from_dynamo, losses
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.hooks.calls import Call, Listener
from dyn_prof._torch.hooks.gradients import Edges, Gradients, next_node_number
from dyn_prof._torch.hooks.names import Name, Names, unwrapped
from dyn_prof._torch.tensors import tensors_in

_MAX_CALLS_IN_A_CHECKPOINT = 64
_MAX_NO_GRAD_CALLS = 1 << 15
_MAX_PENDING_OUTPUTS = 1 << 10


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: list[tuple[nn.Module, Call, Edges | None]] = []


class _NoGradCalls:
    """The latest calls that ran without a graph, which checkpointing may repeat with one.

    They are kept by label and by the latest node, which is that of their checkpoint. A validation
    loop may run for long without a step, so there is a bound on those under one key, and on all.
    """

    def __init__(self) -> None:
        self._calls: OrderedDict[tuple[str, int], list[Call]] = OrderedDict()
        self._count = 0

    def add(self, call: Call, node: int) -> None:
        calls = self._calls.setdefault((call.name.label, node), [])
        if len(calls) < _MAX_CALLS_IN_A_CHECKPOINT:
            calls.append(call)
            self._count += 1
        if self._count > _MAX_NO_GRAD_CALLS:
            self._count -= len(self._calls.popitem(last=False)[1])

    def take(self, name: Name, node: int) -> Call | None:
        if not (calls := self._calls.get((name.label, node))):
            return None
        self._count -= 1
        if len(calls) == 1:
            self._calls.pop((name.label, node), None)
        return calls.pop(0)


class ModuleHooks(Hooks):
    def __init__(self, key: str, listener: Listener) -> None:
        """`key` is the same for each instance of a kind, so Dynamo's guards find them alike."""
        super().__init__(listener.fail)
        self.names = Names()
        # Each kind of gradient that the listener has no use for saves a hook on every call.
        self.follows_backward = self.follows_parameters = True
        self.reports_early = True
        """Whether the listener must be told of a backward pass before any of it has run."""
        self._key = f"dyn_prof.{key}"
        self._listener = listener
        self._follows_loss = type(listener).loss is not Listener.loss
        self._gradients = Gradients(self, listener)
        self._running = _Running()
        self._counts: dict[str, int] = {}
        self._no_grad_calls = _NoGradCalls()
        self._losses = 0
        # The numbers of the nodes that made the latest outputs of whole models.
        self._outputs: deque[int] = deque(maxlen=_MAX_PENDING_OUTPUTS)

    def begin_step(self) -> None:
        self._losses = 0
        self._gradients.begin_step()
        self._counts.clear()
        self._no_grad_calls = _NoGradCalls()
        # An interrupt skips the hook that ends a call.
        self._running.calls.clear()
        if self.is_live:
            hide_from_dynamo.update()

    def calls_of(self, name: Name) -> int:
        return self._counts.get(name.label, 0)

    def current(self) -> Call | None:
        """The innermost call that this thread is in."""
        calls = self._running.calls
        return calls[-1][1] if calls else None

    def _attach(self) -> None:
        global_hooks.add(self._key, self.contained(self._enter), self.contained(self._leave))
        if self._follows_loss:
            after = self.contained(self._listener.after_loss)
            losses.follow(self._key, self.contained(self._start_backward), after)

    def _detach(self) -> None:
        global_hooks.remove(self._key)
        losses.unfollow(self._key)
        self.begin_step()
        self._gradients.release()
        self._forget()

    def _forget(self) -> None:
        self._gradients.forget()
        self._running = _Running()

    def _start_backward(self, roots: list[torch.Tensor]) -> None:
        with torch._C.DisableTorchFunction():
            found = [it for it in roots if not self._is_activation(it)]
        if found:
            self._losses += 1
            self._listener.loss(self._losses - 1, found)

    def _is_activation(self, root: torch.Tensor) -> bool:
        """A stage of a pipeline starts its backward pass from its own output."""
        if root.numel() == 1 or root.dim() == 1:
            return False
        return root.grad_fn is None or root.grad_fn._sequence_nr() in self._outputs

    def _enter(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if compiled.is_compilers_call(module):
            return
        calls = self._running.calls
        caller, parent, _ = calls[-1] if calls else (None, None, None)
        name = self.names.of(module, caller)
        # A compiled wrapper stands for what it wraps, which may get no hook. Others are skipped.
        if name.is_wrapper and not compiled.is_wrapper(module):
            return
        if parent is not None:
            if parent.name.is_wrapper and unwrapped(parent.module) is unwrapped(module):
                return
            parent.callees.add(id(unwrapped(module) if name.is_wrapper else module))
        # A global hook is not given the keyword arguments, but its caller has them.
        kwargs = sys._getframe(2).f_locals.get("kwargs") or {}
        has_graph = torch.is_grad_enabled()
        call = self._number(module, name, parent, has_graph)
        is_followed = self.follows_backward and has_graph
        calls.append((module, call, Edges(args, kwargs) if is_followed else None))
        if not call.is_recompute:
            self._listener.forward_begins(call, args, kwargs)

    def _number(self, module: nn.Module, name: Name, parent: Call | None, has_graph: bool) -> Call:
        call = Call(module, name, self._counts.get(name.label, 0), parent)
        if not call.is_recompute:
            self._counts[name.label] = call.number + 1
            if not has_graph:
                self._no_grad_calls.add(call, next_node_number() - 1)
        elif (node := torch._C._current_autograd_node()) is not None and (
            first := self._no_grad_calls.take(name, node._sequence_nr())
        ):
            call.number, call.parent, call.data = first.number, first.parent, first.data
        return call

    def _leave(self, module: nn.Module, _args: object, output: object) -> None:
        calls = self._running.calls
        # Either hook may come without the other: just after `install`, or around a compiled region.
        is_latest = calls and calls[-1][0] is module
        if not is_latest and not any(it[0] is module for it in calls):
            return
        while (last := calls.pop())[0] is not module:
            del last[1].module
        _, call, edges = last
        try:
            self._end(call, edges, output)
        finally:
            del call.module
            # `remove` may have been called from within this very hook, before it added others.
            if not self.is_live and not call.is_recompute:
                self._gradients.release()

    def _end(self, call: Call, edges: Edges | None, output: object) -> None:
        module, parameters = call.module, call.parameters()
        if not call.is_recompute:
            if module._modules and not call.callees and (reason := compiled.hides_children(module)):
                self._listener.warn(f"the modules in {call.name.label} were not seen: {reason}")
            self._listener.forward_ends(call, output, parameters)
        if call.parent is None and self._follows_loss and torch.is_grad_enabled():
            nodes = (it.grad_fn for it in tensors_in(output))
            self._outputs.extend(it._sequence_nr() for it in nodes if it is not None)
        if parameters and self.follows_parameters and torch.is_grad_enabled():
            self._gradients.follow_parameters(call, parameters)
        if edges is not None:
            call.end = next_node_number()
            self._gradients.follow(call, edges, output, self.reports_early)
