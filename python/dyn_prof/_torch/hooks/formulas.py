"""Takes our modes off for the derivative formulas that a mode would change."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from dyn_prof._torch.hooks import mode_sensitive, mode_stack
from dyn_prof._torch.hooks.mode_stack import Mode
from dyn_prof._torch.patching import Steps, never_compiled, patch, replace, wrapped

_C: Any = torch._C


class _Thread(threading.local):
    def __init__(self) -> None:
        self.suspended: list[Mode] = []


_thread = _Thread()


def follow_backward() -> list[Callable[[], None]]:
    """Returns what undoes it."""
    # The engine itself, since Megatron calls that directly. All its instances are the one engine.
    variable: Any = torch.autograd.Variable
    engine = type("Engine", (_C._ImperativeEngine,), {})()
    engine.run_backward = wrapped(variable._execution_engine.run_backward, _around_backward)
    return [replace(variable, "_execution_engine", engine)]


def _around_backward(tensors: Sequence[Any] = (), *_: object, **__: object) -> Steps:
    modes = mode_stack.ours()
    compiler = sys.modules.get("torch._dynamo.compiled_autograd")
    if modes and getattr(compiler, "compiled_autograd_enabled", False):
        # It would compile our hooks into its graph.
        for mode in modes:
            mode.missed("a backward pass", "it is compiled")
        yield from mode_stack.without_our_modes()
        return
    nodes = _nodes_behind(tensors) if modes else ()
    hooks = [
        node.register_prehook(_leave_unseen)
        for node in nodes
        if type(node).__name__ in mode_sensitive.NODES
    ]
    yield
    for hook in hooks:
        hook.remove()


def _nodes_behind(roots: Sequence[Any]) -> Iterator[Any]:
    """`roots` are tensors or gradient edges."""
    with _C.DisableTorchFunction():
        found: set[Any] = {
            it.grad_fn if isinstance(it, torch.Tensor) else getattr(it, "node", None)
            for it in roots
        }
    waiting = list(found - {None})
    found.add(None)
    while waiting:
        yield (node := waiting.pop())
        for following, _ in node.next_functions:
            if following not in found:
                found.add(following)
                waiting.append(following)


@never_compiled
def _leave_unseen(grads: object) -> None:
    # The engine restores the thread's modes when this node is done.
    for mode in mode_stack.take(mode_stack.ours()):
        mode.missed(_C._current_autograd_node().name(), mode_sensitive.WHY)


def follow_forward_ad() -> list[Callable[[], None]]:
    """Returns what undoes it. A tangent is computed within each operator, so none can be seen."""
    owner, suffix = _C, ""
    if importlib.util.find_spec(name := "torch._functorch.predispatch"):
        module = importlib.import_module(name)
        if hasattr(module, "_enter_dual_level_impl"):
            owner, suffix = module, "_impl"
    return [
        patch(owner, f"_enter_dual_level{suffix}", _around_entering),
        patch(owner, f"_exit_dual_level{suffix}", _around_leaving),
    ]


def is_in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def suspend(modes: Sequence[Mode]) -> None:
    """Keeps `modes`, which are not on the stack, until this thread leaves forward-mode AD."""
    for mode in modes:
        mode.missed("forward-mode AD", mode_sensitive.WHY)
    _thread.suspended += modes


def resume() -> None:
    modes, _thread.suspended = _thread.suspended, []
    mode_stack.put(modes)


def forget(mode: Mode) -> bool:
    """Returns whether it was suspended."""
    was_suspended = mode in _thread.suspended
    if was_suspended:
        _thread.suspended.remove(mode)
    return was_suspended


def _around_entering() -> Steps:
    suspend(mode_stack.take(mode_stack.ours()))
    yield


def _around_leaving(*_: object, **__: object) -> Steps:
    yield
    resume()
