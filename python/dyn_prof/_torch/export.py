"""Exporting a trace without holding the job. Torch keeps the GIL for all of an export, so no
thread can hide it. A forked child can.
"""

import contextlib
import fcntl
import gc
import os
import select
import signal
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from dyn_prof import _native

# A child that inherited a held lock never ends. One that works writes some 100 MB a second.
_SILENCE_S = 15.0


def export_in_background(
    capture: _native.Capture, export: Callable[[Path], None], path: Path
) -> None:
    """Calls `export(path)` in a child where that is harmless, else on this thread."""
    child = _Child(capture, lambda: export(path))
    if capture._fork_is_harmless():
        # Between steps, the job's thread is inside no library. A fork from this one would run
        # libraries' fork handlers under its feet, and OpenBLAS's can then hang it.
        capture._between_steps(child.fork)
    if child.exists:
        # Whatever goes wrong there would go wrong here too, so there is no second try.
        child.wait(progress=lambda: _size_of(path.parent))
    else:
        started = time.perf_counter()
        export(path)
        capture._add_stall(time.perf_counter() - started)


class _Child:
    def __init__(self, capture: _native.Capture, work: Callable[[], None]) -> None:
        self._capture, self._work = capture, work
        self._pid = 0
        self._report = -1

    @property
    def exists(self) -> bool:
        return self._pid != 0

    def fork(self) -> None:
        started = time.perf_counter()
        # The child must never run the job's handlers, which may write a checkpoint.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        with contextlib.ExitStack() as undo:
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            reader, writer = os.pipe()
            undo.callback(os.close, writer)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DeprecationWarning)  # Of forks with threads.
                    pid = os.fork()
            except OSError:
                os.close(reader)
                return
            if pid == 0:
                os.close(reader)
                self._run(writer)
            self._pid, self._report = pid, reader
        self._capture._add_stall(time.perf_counter() - started)

    def _run(self, report: int) -> NoReturn:
        try:
            gc.disable()  # A finalizer could touch CUDA, or the job's files.
            _die_with_reader(report)
            self._work()
            os.write(report, b"done")
        except BaseException as error:
            os.write(report, repr(error).encode(errors="replace")[:500])
        finally:
            os._exit(0)

    def wait(self, progress: Callable[[], int]) -> None:
        """Reaps the child, killing it first if `progress` stands still for too long."""
        try:
            report = self._read_report(progress)
        finally:
            os.close(self._report)
            # The job may reap its children itself, so the pid is checked to be ours still.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                if os.waitpid(self._pid, os.WNOHANG) == (0, 0):
                    os.kill(self._pid, signal.SIGKILL)
                    os.waitpid(self._pid, 0)
        if report != "done":
            raise RuntimeError(f"the export failed in its child process: {report or 'it crashed'}")

    def _read_report(self, progress: Callable[[], int]) -> str:
        poller = select.poll()
        poller.register(self._report)
        reached = 0
        while not poller.poll(_SILENCE_S * 1000):
            reached, before = progress(), reached
            if reached == before:
                return f"it wrote nothing for {_SILENCE_S:g} s"
        return os.read(self._report, 500).decode(errors="replace")


def _die_with_reader(pipe: int) -> None:
    """Has the kernel kill this process once nobody reads `pipe`, which is when the job is dead.

    `PR_SET_PDEATHSIG` would kill it as soon as the thread that forked it ended.
    """
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _size_of(directory: Path) -> int:
    with contextlib.suppress(OSError):
        return sum(file.stat().st_size for file in directory.iterdir())
    return -1
