"""Tells the core of every optimizer and update. It decides which of them end a step."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from dyn_prof import _auto, _native
from dyn_prof._auto import early, first_step, trainers
from dyn_prof._detect import is_compiling
from dyn_prof._faults import Contained

# Each thread numbers the nodes of its autograd graphs, so this moves with each forward pass.
_next_node = torch._C._autograd._get_sequence_nr

_updates = _native.Updates()
_alive: dict[int, weakref.ref[Any]] = {}
# Those that were made since the last update.
_new: set[int] = set()
# What `_gradient_state` gave for each, as its last update ended.
_used: dict[int, object] = {}


class _Thread(threading.local):
    depth = 0
    """How many updates it is inside."""
    node: int | None = None
    """The next node as its last update ended."""


_thread = _Thread()
_is_updating_in_backward = False
# Where DeepSpeed's counter stands, if that has moved in this step.
_engines_step: int | None = None


def install() -> None:
    if not _auto.is_wanted():
        return
    optimizer: Any = torch.optim.Optimizer
    patch_class = optimizer._patch_step_function

    # Torch calls this for each optimizer that is made or loaded. Its own step hooks run inside a
    # profiler range, where a capture can neither start nor stop cleanly.
    @functools.wraps(patch_class)
    def patch_class_and_count(self: Any) -> None:
        patch_class(self)
        _count_class(type(self))

    optimizer._patch_step_function = patch_class_and_count
    _auto.after(optimizer, "__init__", _add)
    # A scaler that finds an infinity never calls the optimizer.
    scaler: Any = torch.amp.GradScaler
    scaler.step = _counting(scaler.step, lambda _, optimizer=None, *__, **___: optimizer)
    _auto.begin()


def adopt(optimizer: Any) -> None:
    """Follows one that was made before `install`, or an engine made before `follow_deepspeed`."""
    if _is_engine(optimizer):
        _set_aside_inner(optimizer)
    else:
        _count_class(type(optimizer))
        if "step" in vars(optimizer):
            _count_own_step(optimizer)
    _register(optimizer)


def alive() -> list[Any]:
    return [it for ref in list(_alive.values()) if (it := ref()) is not None]


def _count_class(kind: Any) -> None:
    if not hasattr(kind.step, "_dyn_prof_counts"):
        kind.step = _counting(kind.step, lambda own, *_, **__: own)


def _count_own_step(optimizer: Any) -> None:
    """A scheduler gives its optimizer a `step` of its own, which holds the class's as it was."""
    step, ref = optimizer.step, weakref.ref(optimizer)
    counted = _counting(lambda _, *args, **kw: step(*args, **kw), lambda own, *_, **__: own)
    optimizer.step = functools.wraps(step)(lambda *args, **kw: counted(ref(), *args, **kw))


def follow_deepspeed(module: Any) -> None:
    """An engine is an optimizer that wraps another, and that has a counter of its own."""

    def add(engine: Any, *_: object, **__: object) -> None:
        if engine.optimizer is not None:
            _set_aside_inner(engine)
            _add(engine)
            jump(engine)

    def jump(engine: Any, *_: object, **__: object) -> None:
        if id(engine) in _alive and not trainers.is_running():
            _auto.jump_to(engine.global_steps)
            first_step.expect()
            for name in ("backward", "scale"):
                first_step.look_up_late(module.DeepSpeedEngine, name)

    engine = module.DeepSpeedEngine
    # Not `step`, which is also called for each micro-batch, and never by a pipeline.
    engine._take_model_step = _counting(engine._take_model_step, lambda own, *_, **__: own)
    _auto.after(engine, "__init__", add)
    _auto.after(engine, "load_checkpoint", jump)


def _set_aside_inner(engine: Any) -> None:
    """A step that overflows never calls the inner one."""
    for inner in (engine.optimizer, getattr(engine, "basic_optimizer", None)):
        _updates.remove(id(inner))


def _add(optimizer: Any, *_: object, **__: object) -> None:
    _register(optimizer)
    if _thread.node is None:
        _thread.node = _next_node()
    early.guess()
    first_step.expect()


def _register(optimizer: object) -> None:
    _follow(optimizer)
    _updates.add(id(optimizer), _group_count(optimizer))
    _new.add(id(optimizer))
    _follow_graphs()


@functools.cache
def _follow_graphs() -> None:
    """A replay is a forward pass that makes no node."""
    _auto.after(torch.cuda.CUDAGraph, "replay", lambda *_: setattr(_thread, "node", -1))


def _follow(optimizer: object) -> None:
    """Has it forgotten as it is freed, since another may get its id."""

    def forget(_: object) -> None:
        _alive.pop(key, None)
        _used.pop(key, None)
        _new.discard(key)
        _updates.remove(key)

    key = id(optimizer)
    if key not in _alive:
        _alive[key] = weakref.ref(optimizer, forget)


def _counting(step: Callable[..., Any], optimizer_of: Callable[..., object]) -> Callable[..., Any]:
    @functools.wraps(step)
    def counted(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() and _graph_must_be_whole():
            return step(*args, **kwargs)
        optimizer = optimizer_of(*args, **kwargs)
        _enter(optimizer, kwargs.get("closure", args[1] if len(args) > 1 else None))
        try:
            result = step(*args, **kwargs)
        finally:
            _leave()
        _complete(optimizer)
        return result

    counted._dyn_prof_counts = True  # type: ignore[attr-defined]
    return counted


def _graph_must_be_whole() -> bool:
    """Whether the graph break that counting needs would raise, as under `fullgraph=True`."""
    try:
        from torch._dynamo.symbolic_convert import InstructionTranslator

        tracer = InstructionTranslator.current_tx()
        return bool(tracer.one_graph or getattr(tracer, "error_on_graph_break", False))
    except Exception:
        return True


# What `torch.compiler.assume_constant_result` does, without importing Dynamo: run it, not trace it.
_graph_must_be_whole._dynamo_marked_constant = True  # type: ignore[attr-defined]


@torch._disable_dynamo  # type: ignore[attr-defined]
def _enter(optimizer: object, closure: object) -> None:
    if trainers.is_running():
        trainers.note_update()
        # No step must wait for it once the trainer is done.
        _updates.remove(id(optimizer))
    elif not _auto.is_disabled():
        with Contained():
            _begin(optimizer, closure)
    _thread.depth += 1


def _begin(optimizer: object, closure: object) -> None:
    _follow(optimizer)
    key, has_new_gradients = id(optimizer), False
    if _thread.depth > 0:
        return _updates.begin_nested(key)
    if _in_backward():
        is_new_pass = _follow_backward()
    else:
        has_moved = _next_node() != (_thread.node or 0)
        is_new_pass = has_moved or callable(closure) or _is_engine(optimizer)
        if not is_new_pass:
            has_new_gradients = _gradient_state(optimizer) not in (None, _used.get(key))
    if fault := _updates.begin(key, _group_count(optimizer), is_new_pass, has_new_gradients):
        _native.warn_of_step(fault)
    if len(_new) > 1 and key in _new and not _is_engine(optimizer):
        _ignore_unused(optimizer)
    _new.clear()


def _ignore_unused(first: object) -> None:
    """Of those that were made with `first`, some may be for a later phase, or never be used."""
    updated = _parameters_of(first)
    for key in _new - {id(first)}:
        other = _alive[key]()
        if not _is_engine(other) and _parameters_of(other) <= updated:
            _updates.set_aside(key)


@torch._disable_dynamo  # type: ignore[attr-defined]
def _leave() -> None:
    _thread.depth -= 1


@torch._disable_dynamo  # type: ignore[attr-defined]
def _complete(optimizer: Any) -> None:
    global _engines_step
    if _thread.depth == 0 and not trainers.is_running() and not _auto.is_disabled():
        if _is_engine(optimizer):
            _engines_step = optimizer.global_steps
        elif not _in_backward():
            with Contained():
                _used[id(optimizer)] = _gradient_state(optimizer)
        _end_step_if_complete()


def _end_step_if_complete() -> None:
    global _engines_step
    _thread.node = _next_node()
    # Within a backward pass, a gradient that is not there may be yet to come.
    if not _in_backward():
        with Contained():
            while (key := _updates.in_doubt()) is not None and _is_idle(_alive[key]()):
                _updates.excuse()
    if count := _updates.end():
        step, _engines_step = _engines_step, None
        _auto.step(step, count)
        # Watchpoints and captures may have made nodes of their own.
        _thread.node = _next_node()


def _follow_backward() -> bool:
    """Has the step looked at as this backward pass ends. Returns whether that was still to do."""
    global _is_updating_in_backward
    from dyn_prof._torch import scopes

    if _is_updating_in_backward:
        return False
    for _, frame in scopes.backward_callers()[:1]:
        _is_updating_in_backward = True
        scopes.after_return(frame, _after_backward)
    return True


def _after_backward() -> None:
    global _is_updating_in_backward
    _is_updating_in_backward = False
    _end_step_if_complete()


def _in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _is_engine(optimizer: object) -> bool:
    return hasattr(type(optimizer), "_take_model_step")


def _groups_of(optimizer: object) -> list[list[torch.Tensor]]:
    groups = () if _is_engine(optimizer) else getattr(optimizer, "param_groups", ())
    return [group["params"] for group in groups]


def _group_count(optimizer: object) -> int:
    return max(sum(1 for group in _groups_of(optimizer) if len(group)), 1)


def _parameters_of(optimizer: object) -> set[int]:
    return {id(it) for group in _groups_of(optimizer) for it in group}


def _first_gradient(optimizer: object) -> torch.Tensor | None:
    grads = (it.grad for group in _groups_of(optimizer) for it in group)
    return next((it for it in grads if it is not None), None)


def _is_idle(optimizer: object) -> bool:
    return not _is_engine(optimizer) and _first_gradient(optimizer) is None


def _gradient_state(optimizer: object) -> object:
    """It changes as the first gradient is written or replaced, even by one at the same address."""
    grad = _first_gradient(optimizer)
    if type(grad) is not torch.Tensor or not torch._C._has_storage(grad):
        return None
    return StorageWeakRef(grad.untyped_storage()), 0 if grad.is_inference() else grad._version
