"""`--step-on`: each call of one function is a step."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from dyn_prof import _auto
from dyn_prof._frameworks import is_compiling


def install(module: ModuleType, name: str) -> None:
    if not _auto.is_wanted():
        return
    *path, last = name.split(".")
    try:
        owner = functools.reduce(getattr, path, module)
        function = getattr(owner, last)
    except AttributeError as error:
        raise LookupError(f"{error}; check the name in --step-on") from error
    if inspect.isclass(function) or not callable(function):
        raise TypeError(f"{name} is not a function; give --step-on a function or a method")
    stored = inspect.getattr_static(owner, last, None)
    if inspect.isclass(owner) and isinstance(stored, staticmethod | classmethod):
        setattr(owner, last, type(stored)(_counting(stored.__func__)))
    else:
        setattr(owner, last, _counting(function))
    _auto.begin()


def _counting(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        finally:
            if not is_compiling():
                _auto.step()

    @functools.wraps(function)
    async def counted_when_done(*args: Any, **kwargs: Any) -> Any:
        try:
            return await function(*args, **kwargs)
        finally:
            _auto.step()

    return counted_when_done if inspect.iscoroutinefunction(function) else counted
