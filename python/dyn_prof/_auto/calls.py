"""`--step-on`: each call of one function is a step."""

import atexit
import contextlib
import functools
import inspect
import sys
import threading
import types
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from dyn_prof import _auto, _native
from dyn_prof._detect import is_compiling
from dyn_prof._torch import threads

# Up to two of the threads that have made a call.
_callers: set[int] = set()


def install(module: types.ModuleType, name: str) -> None:
    if not _auto.is_wanted():
        return
    *path, last = name.split(".")
    try:
        owner = functools.reduce(getattr, path, module)
        target = getattr(owner, last)
    except AttributeError as error:
        raise LookupError(f"{error}; check the name in --step-on") from error
    if inspect.isclass(target) or hasattr(target, "forward") or not callable(target):
        raise TypeError(f"{name} is not a function; give --step-on one, such as Class.forward")
    is_plain = inspect.isfunction(target) or inspect.ismethod(target)
    stored = inspect.getattr_static(owner, last, None)
    if inspect.isclass(owner) and isinstance(stored, staticmethod | classmethod):
        setattr(owner, last, type(stored)(_counting(stored.__func__)))
    else:
        setattr(owner, last, _counting(target) if is_plain else _Counting(target))
    threads.has_step_function = True
    _auto.begin()
    atexit.register(_report_if_unused, name)


def _counting(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the same kind, which ends a step when its work is over."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        begun = _begin_step()
        try:
            return function(*args, **kwargs)
        finally:
            _end_step(begun, frees_thread=True)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        begun = _begin_step()
        try:
            return await function(*args, **kwargs)
        finally:
            _end_step(begun)

    def generator(*args: Any, **kwargs: Any) -> Any:
        begun = _begin_step()
        try:
            return (yield from function(*args, **kwargs))
        finally:
            _end_step(begun)

    async def stream(*args: Any, **kwargs: Any) -> Any:
        begun = _begin_step()
        try:
            async with contextlib.aclosing(function(*args, **kwargs)) as items:
                async for item in items:
                    yield item
        finally:
            _end_step(begun)

    for is_kind, counted in (
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
        (inspect.isasyncgenfunction, stream),
    ):
        if is_kind(function):
            return functools.wraps(function)(counted)
    return functools.wraps(function)(plain)


class _Counting:
    """Stands in for a callable that has methods of its own, as `jax.jit` and `lru_cache` make."""

    def __init__(self, target: Any) -> None:
        self.__wrapped__ = target
        self._dyn_prof_call = _counting(target)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._dyn_prof_call(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return types.MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


def _begin_step() -> int:
    """Returns the time, by the core's clock."""
    if is_compiling():
        return 0
    _auto.join()
    begun = monotonic_ns()
    threads.enter()
    return begun


def _end_step(begun: int, frees_thread: bool = False) -> None:
    if is_compiling():
        return
    _native.end_request(begun)
    if len(_callers) < 2:
        _callers.add(threading.get_native_id())
    try:
        _auto.step()
    finally:
        # A loop on one thread is seen between its calls too, and coroutines share their thread.
        if frees_thread and len(_callers) > 1:
            threads.leave()
        else:
            threads.leave_ended()


def _report_if_unused(name: str) -> None:
    processes = sys.modules.get("multiprocessing.process")
    is_worker = processes is not None and processes.parent_process() is not None
    if not _auto.has_joined() and not is_worker:
        _native.log_warning(
            f"no call of {name} was seen; if a decorator registered it, give --step-on a "
            "function that it calls"
        )
