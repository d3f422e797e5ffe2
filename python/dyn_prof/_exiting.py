"""Ends the process when `step()` raises `SystemExit` on a thread other than the main one.

It ends as if the main thread had made that call: the stepping thread's ``finally`` blocks run, then
the main thread's, and then the exit handlers. After SIGTERM, the same signal holds the main thread.
"""

import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys
import threading
import time
from _thread import get_ident, start_new_thread
from collections.abc import Callable
from types import FrameType

from dyn_prof import _native

_TICK_S = 0.05
# How long the two threads wait for each other. One may need a lock that the other holds, and the
# main one may be in a call that no signal ends.
_TIMEOUT_S = 30.0
# How long a thread that steps on after its `SystemExit` may keep the process after the main one.
_GRACE_S = 2.0
_PACKAGE = __file__.removesuffix("_exiting.py")
_WRAPPERS = (_PACKAGE + "_auto", _PACKAGE + "_ending.py")


class _Exit:
    def __init__(self, error: SystemExit, status: int) -> None:
        self._error, self._status = error, status
        self._stepper = threading.current_thread()
        self._told = {get_ident()}
        # Those that caught the exception, and stepped again.
        self._ignoring: set[int] = set()
        self._is_main_told = self._has_main_raised = self._is_in_exit_handlers = False

    def note_repeat(self) -> None:
        (self._ignoring if get_ident() in self._told else self._told).add(get_ident())

    def end_main_thread(self) -> None:
        """Runs on the main thread, wherever that was interrupted."""
        if self._is_main_told or self._is_in_exit_handlers:
            return
        self._is_main_told = True
        # Autograd hands its thread's exception to the caller of `backward()`.
        if get_ident() in self._unwinding_threads() or _is_ending(sys._getframe()):
            return
        end = time.monotonic() + _TIMEOUT_S
        has_unwound = self._wait_for_unwinding(
            lambda: time.monotonic() > end or self._is_main_needed()
        )
        if not has_unwound and time.monotonic() <= end:
            # It goes on until the next interruption.
            self._is_main_told = False
            return
        self._has_main_raised = True
        raise SystemExit(self._status)

    def before_exit_handlers(self) -> None:
        self._is_in_exit_handlers = True
        self._wait_for_unwinding(lambda: False)
        # Before 3.13, Python does not wait for a thread whose `join` was interrupted.
        ident = self._stepper.ident
        while not self._stepper.daemon and ident in sys._current_frames().keys() - self._ignoring:
            time.sleep(_TICK_S)
        # The script may have come to its own end. If it failed, its status must show that.
        if not self._has_main_raised and not hasattr(sys, "last_value"):
            _native.exit_finally_with(self._status)

    def watchdog(self) -> None:
        """Ends the process itself if nothing else is going to."""
        since = time.monotonic()
        while not self._is_in_exit_handlers:
            time.sleep(_TICK_S)
            if not self._is_main_told:
                # A signal that comes just before a system call does not end it.
                _native.interrupt_main(_on_signal)
            if self._unwinding_threads() or (self._is_main_told and not self._is_kept_by_ours()):
                since = time.monotonic()
            elif time.monotonic() - since > (_GRACE_S if self._is_main_told else _TIMEOUT_S):
                self._force()

    def _force(self) -> None:
        who = "the thread that steps" if self._is_main_told else "the main thread"
        _native.log_warning(f"{who} does not end, so the process exits without it")
        try:
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(self._status)

    def _is_kept_by_ours(self) -> bool:
        """Whether Python is waiting to exit, and only for threads that will not end."""
        main = threading.main_thread()
        others = {it.ident for it in threading.enumerate() if not it.daemon and it is not main}
        return others <= self._ignoring and _is_ending(sys._current_frames().get(main.ident or 0))

    def _unwinding_threads(self) -> set[int]:
        """Those that are in a ``finally`` or ``except`` block for the first `SystemExit`."""
        found = set()
        for thread, handled in sys._current_exceptions().items():
            # It is a triple before Python 3.12.
            error = handled[1] if isinstance(handled, tuple) else handled
            while error is not None and error is not self._error:
                error = error.__context__
            if error is not None:
                found.add(thread)
        return found

    def _is_main_needed(self) -> bool:
        """Whether such a block waits for a queue, a future or an event, as the main may serve."""
        frames = sys._current_frames()
        tops = [frames[it].f_code for it in self._unwinding_threads() & frames.keys()]
        return threading.Condition.wait.__code__ in tops

    def _wait_for_unwinding(self, gives_up: Callable[[], bool]) -> bool:
        quiet_ticks = 0
        # Between two such blocks, the exception is briefly nowhere to be seen.
        while quiet_ticks < 3 and not gives_up():
            time.sleep(_TICK_S)
            quiet_ticks = 0 if self._unwinding_threads() - {get_ident()} else quiet_ticks + 1
        return quiet_ticks == 3


_exit: _Exit | None = None


def begin(error: SystemExit) -> None:
    """Called as `step()` is about to raise `error` on this thread."""
    global _exit
    if _exit is not None:
        _exit.note_repeat()
        return
    _exit = _Exit(error, error.args[0])
    atexit.register(_exit.before_exit_handlers)
    _native.interrupt_main(_on_signal)
    start_new_thread(_exit.watchdog, ())


def interrupt_main_thread() -> None:
    """After SIGTERM, has it stop its profiler, even from within a `sleep` or a wait for a lock."""
    _native.interrupt_main(_on_signal)


def _on_signal(number: int = 0, _frame: object = None) -> None:
    if _native.is_dying():
        _native.poll_capture()
        if not _is_in_our_hook(sys._getframe().f_back):
            _native.wait_for_death()
    elif _exit is not None:
        _exit.end_main_thread()
    elif number:
        # A job that saves and restores all its handlers has given this one to the kernel.
        _signal.signal(number, _signal.SIG_DFL)
        _signal.raise_signal(number)


def _is_in_our_hook(frame: FrameType | None) -> bool:
    """Such code may hold what saving needs. That of `_WRAPPERS` only wraps the job's own."""
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith(_PACKAGE) and not path.startswith(_WRAPPERS):
            return True
        frame = frame.f_back
    return False


def _is_ending(frame: FrameType | None) -> bool:
    """Whether the main thread, which is at `frame`, is past the script and waits for threads."""
    shutdown = getattr(sys.modules.get("threading"), "_shutdown", None)
    while frame is not None and frame.f_code is not getattr(shutdown, "__code__", None):
        frame = frame.f_back
    return frame is not None


def _forget_in_child() -> None:
    global _exit
    if _exit is not None:
        atexit.unregister(_exit.before_exit_handlers)
        _exit = None


os.register_at_fork(after_in_child=_forget_in_child)
_native.reserve_signal(_on_signal)
