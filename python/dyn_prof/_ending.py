"""Follows a rank to its end: notes how that came, and leaves the job after the last exit handler.

`sys.excepthook` is left alone. Jobs replace it, and libraries look whether anybody has.
"""

import atexit
import functools
import os
import posix
import re
import sys
import threading
import traceback
from types import FrameType
from typing import Any, NoReturn

from dyn_prof import _native, _recorder
from dyn_prof._faults import Contained
from dyn_prof._frames import described
from dyn_prof._recorder import shortages

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
# The outermost frame of a script, and of `python -m`.
_OUTERMOST = ("<module>", "_run_module_as_main")
# Where torch's children turn their exception into an exit.
_SPAWN = "torch.multiprocessing.spawn"


class _ExitHandler:
    """It is called before the frameworks' handlers, and `atexit` frees it after the last."""

    _was_called = False

    def __call__(self) -> None:
        self._was_called = True
        _end_captures()

    def __del__(self) -> None:
        if self._was_called:
            _native.shutdown(True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ExitHandler)

    def __hash__(self) -> int:
        return 0


def follow() -> None:
    """The process has joined a job."""
    atexit.unregister(_ExitHandler())
    atexit.register(_ExitHandler())
    if os._exit is posix._exit:
        os._exit = _os_exit  # type: ignore[assignment]
    _follow_script()
    process = sys.modules.get("multiprocessing.process")
    if process and process.parent_process():
        _follow_child()


def shutdown(is_ending: bool) -> None:
    try:
        _end_captures()
    finally:
        _native.shutdown(is_ending)


def _end_captures() -> None:
    try:
        with Contained():
            _recorder.end()
    finally:
        _native.end_captures()


def _os_exit(status: int) -> None:
    # The job's `sys.excepthook` may be what calls it.
    with Contained():
        if (error := _uncaught()) is not None:
            _note(error)
    _native.os_exit(status)


@functools.cache
def _follow_script() -> None:
    """Python calls this function as soon as the script is over, to wait for its threads."""
    join_threads = threading._shutdown  # type: ignore[attr-defined]

    def _shutdown() -> None:
        try:
            with Contained():
                _note_end_of_script(sys._getframe().f_back)
        finally:
            join_threads()

    threading._shutdown = _shutdown  # type: ignore[attr-defined]


def _note_end_of_script(caller: FrameType | None) -> None:
    if caller is not None and caller.f_code.co_name == "_bootstrap":
        _native.note_exit(caller.f_locals.get("exitcode", 0) & 0xFF)
    elif (error := _uncaught()) is not None:
        _note(error)
    else:
        # The status of a `SystemExit` takes its place as the process exits.
        _native.note_exit(0)


def _uncaught() -> BaseException | None:
    """Debuggers and test runners leave exceptions in the same place, which ended nothing."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException) or error.__traceback__ is None:
        return None
    frame = error.__traceback__.tb_frame
    return error if frame.f_back is None and frame.f_code.co_name in _OUTERMOST else None


def _follow_child() -> None:
    """`multiprocessing` catches its child's exception, and a forked child runs no exit handler."""
    import multiprocessing.util

    finalize = functools.partial(multiprocessing.util.Finalize, None)
    finalize(_note_end_of_child, exitpriority=sys.maxsize)
    finalize(_end_captures, exitpriority=0)
    if multiprocessing.get_start_method(allow_none=True) != "spawn":
        finalize(functools.partial(shutdown, True), exitpriority=-sys.maxsize)
    if _SPAWN in sys.modules:
        _follow_spawned()


def _note_end_of_child() -> None:
    """Before Python 3.13, finalizers run while the child's exception is on its way out."""
    error = sys.exc_info()[1]
    with Contained():
        if isinstance(error, SystemExit):
            code = error.code
            _native.note_exit(code & 0xFF if isinstance(code, int) else int(code is not None))
        elif error is not None:
            _note(error)


@functools.cache
def _follow_spawned() -> None:
    original = sys.exit

    @functools.wraps(original)
    def exit(status: Any = None, /) -> NoReturn:
        error = sys.exc_info()[1]
        with Contained():
            if error is not None and sys._getframe(1).f_globals.get("__name__") == _SPAWN:
                _note(error)
        original(status)

    sys.exit = exit


def _note(error: BaseException) -> None:
    message = "<its text could not be made>"
    frames = described(traceback.walk_tb(error.__traceback__))
    with Contained():
        message = str(error)
        # A loader raises its worker's error again, with that one's traceback as the text.
        opening, is_relayed, original = message.partition("\nOriginal Traceback")
        if is_relayed:
            frames += [(name, file, int(line)) for file, line, name in _FRAME.findall(original)]
            message = f"{opening} {original.strip().splitlines()[-1]}"
        # Whether it follows from another rank's end may show only there.
        if (cause := error.__cause__ or error.__context__) is not None:
            message = f"{message[:500]}\nafter {type(cause).__name__}: {cause}"
    # TorchScript raises it as a plain `RuntimeError`.
    if "CUDA out of memory" in message:
        shortages.confirm()
    _native.note_exception(type(error).__name__, message, frames[::-1])
