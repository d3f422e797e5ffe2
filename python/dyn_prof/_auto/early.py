"""Joins the job provisionally, so that a hang or a crash before the first step is seen.

This only says what the process shows of being a rank. The core weighs that against the ranks that
the job has, and withdraws the process as it really joins or turns out to be none.
"""

import functools
import inspect
import os
import sys
import threading
import time
from _thread import start_new_thread
from pathlib import PurePath
from typing import Any, Literal

from dyn_prof import _auto, _ending, _native
from dyn_prof._detect import is_compiling
from dyn_prof._faults import Contained
from dyn_prof._frameworks import Frameworks

# A process that is over sooner than this after importing torch is not worth a guess.
_GUESS_AFTER_S = 2.0
# Programs and modules that import torch, and never train.
_NO_RANKS = (
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
    "accelerate-launch",
    "accelerate.commands.launch",
    "deepspeed",
    "deepspeed.launcher.launch",
    "fabric",
    "tensorboard",
    "dyn-prof",
    "dyn_prof",
)
_HAVE_INIT_PROCESS_GROUP = ("", ".distributed_c10d", ".device_mesh")

# Held by the timer while it joins, so that Python does not exit meanwhile.
_timer_lock = threading.Lock()
_is_exiting = False


def install() -> None:
    """Torch has been imported."""
    if not _auto.is_wanted():
        return
    _follow_process_groups()
    if not _may_be_rank():
        return
    if "RANK" in os.environ or "LOCAL_RANK" in os.environ:
        _join("launcher")
    else:
        with Contained():
            threading._register_atexit(_cancel_timer)  # type: ignore[attr-defined]
            start_new_thread(_guess_later, ())


@functools.cache
def guess() -> None:
    """The process does what a rank would, as some others do too."""
    if _may_be_rank():
        _join("guess")


def _may_be_rank() -> bool:
    process = sys.modules.get("multiprocessing.process")
    if process is not None and process.parent_process() is not None:
        return False
    arguments = sys.orig_argv[1:]
    program = PurePath(next((it for it in arguments if not it.startswith("-")), ""))
    return program.name not in _NO_RANKS and "compile_worker" not in program.parts


def _guess_later() -> None:
    time.sleep(_GUESS_AFTER_S)
    with _timer_lock:
        if not _is_exiting:
            guess()


def _cancel_timer() -> None:
    global _is_exiting
    with _timer_lock:
        _is_exiting = True


def _follow_process_groups() -> None:
    modules: list[Any] = [
        sys.modules.get(f"torch.distributed{it}") for it in _HAVE_INIT_PROCESS_GROUP
    ]
    original = getattr(modules[0], "init_process_group", None)
    if original is None:
        return

    @functools.wraps(original)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        if not is_compiling():
            with Contained():
                given = inspect.signature(original).bind(*args, **kwargs).arguments
                rank, size = given.get("rank", -1), given.get("world_size", -1)
                _join("group", (rank, size) if 0 <= rank < size else None)
        return original(*args, **kwargs)

    for module in modules:
        if getattr(module, "init_process_group", None) is original:
            module.init_process_group = init_process_group


def _join(
    grounds: Literal["guess", "launcher", "group"], place: tuple[int, int] | None = None
) -> None:
    # Whatever is wrong, the real join will say so.
    with Contained():
        if _auto.is_waiting() and not _auto.is_worker_process():
            main_thread = threading.main_thread().ident or 0
            if _native.join_early(Frameworks("auto"), grounds, place, main_thread):
                _ending.follow()


def _forget_in_child() -> None:
    global _timer_lock
    _timer_lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_in_child)
