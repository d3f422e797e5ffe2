"""Puts a function of ours around one of torch's for a while, without Dynamo compiling it."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import torch

from dyn_prof import _native

Steps = Generator[None, None, None]
Around = Callable[..., Steps]
"""Takes a call's arguments, and yields once for the call. It goes on even if that raised."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_frames: Any = torch._C._dynamo.eval_frame
# A dump and a watchpoint may patch one function, and end in either order.
_deferred: dict[tuple[int, str, int], Callable[[], None]] = {}


def never_compiled(function: _Function, callees: str = "SKIP") -> _Function:
    """Has Dynamo leave the frames of `function` alone, which would use up its recompile limit."""
    if hasattr(_frames, "set_code_exec_strategy"):
        actions = _frames._FrameAction.SKIP, getattr(_frames._FrameAction, callees)
        _frames.set_code_exec_strategy(function.__code__, _frames._FrameExecStrategy(*actions))
    else:
        _frames.skip_code(function.__code__)
    return function


def patch(owner: Any, name: str, around: Around) -> Callable[[], None]:
    """Returns what undoes it."""
    return replace(owner, name, wrapped(getattr(owner, name), around))


@contextlib.contextmanager
def wrapping(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Has calls of `owner.name` go to `wrapper`, with the original as its first argument."""
    original, is_wanted = getattr(owner, name), True

    @functools.wraps(original)
    @never_compiled
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if is_wanted else original(*args, **kwargs)

    undo = replace(owner, name, call)
    try:
        yield
    finally:
        is_wanted = False
        undo()


def replace(owner: Any, name: str, value: object) -> Callable[[], None]:
    """Returns what undoes it. If `value` has been replaced by then, it goes once it is back."""
    original = vars(owner).get(name)
    setattr(owner, name, value)

    def undo() -> None:
        if vars(owner).get(name) is not value:
            _deferred[id(owner), name, id(value)] = undo
            return
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
        if earlier := _deferred.pop((id(owner), name, id(original)), None):
            earlier()

    return undo


def wrapped(function: Callable[..., Any], around: Around) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        steps = around(*args, **kwargs)
        _advance(steps)
        try:
            return function(*args, **kwargs)
        finally:
            _advance(steps)

    # Dynamo must skip this frame alone. What it calls is compiled or not as it would have been.
    return functools.wraps(function)(never_compiled(wrapper, callees="DEFAULT"))


@never_compiled
def _advance(steps: Steps) -> None:
    compiler = _frames.set_eval_frame(None)
    try:
        next(steps, None)
    except Exception as error:
        if _native.is_from_signal_handler(error):
            raise
        _native.log_error(f"dyn_prof has a bug; please report it: {error!r}")
    finally:
        _frames.set_eval_frame(compiler)
