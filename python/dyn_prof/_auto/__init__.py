"""Steps that dyn_prof counts by itself, in a script that knows nothing of it.

A process joins its job in its first step, so launchers and DataLoader workers never do. Until then
it may be a provisional rank, which changes nothing here: see `early`.
"""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from dyn_prof import _calls, _native
from dyn_prof._detect import is_compiling
from dyn_prof._faults import Contained

_joined = False
_disabled = False
_counted = 0
_joiner: Callable[[int | None], None] | None = None


def is_wanted() -> bool:
    """Torch_npu answers its own variables, where it is installed."""
    if os.environ.get("DYN_PROF_DIR"):
        return True
    asked = os.environ.get("PROF_CONFIG_PATH") or os.environ.get("MSMONITOR_USE_DAEMON") == "1"
    return bool(asked) and importlib.util.find_spec("torch_npu") is None


def begin() -> None:
    """Counts steps from now on, until the script shows that it counts them itself."""
    if is_wanted() and not _disabled:
        _native.intercept_step(True)


def step(next_step: int | None = None, count: int = 1) -> None:
    """Ends `count` steps. `next_step` is the number of the next, if a trainer gives it one."""
    global _counted
    if _disabled or (not _joined and is_worker_process()):
        return
    if _joiner and not _joined:
        return _joiner(next_step)
    _counted += count
    if next_step is None and count > 1:
        next_step = current_step() + count
    if _joined or not _join_late(next_step):
        _native.counted_step(next_step)


def join_through(joiner: Callable[[int | None], None]) -> None:
    """Leaves joining to `joiner`, which is called in the place of `step` until then."""
    global _joiner
    _joiner = joiner


def jump_to(step: int) -> None:
    if not _disabled:
        _native.set_step(step)


def current_step() -> int:
    return _calls.status()["step"]


def after(owner: Any, name: str, then: Callable[..., None]) -> None:
    """Has `then` called with the arguments of each call of `owner.name` that returns."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not is_compiling():
            with Contained(f"a step may be miscounted, after {name}"):
                then(*args, **kwargs)
        return result

    setattr(owner, name, call)


def has_joined() -> bool:
    return _joined


def is_disabled() -> bool:
    return _disabled


def is_waiting() -> bool:
    """Whether it has yet to join, and will."""
    return not (_joined or _disabled)


def disable() -> None:
    """Stops counting, and leaves it to a trainer's callback."""
    global _disabled
    _disabled = True
    _native.intercept_step(False)


def take_over() -> None:
    """Stands in for the script's first `step()`, which covers all that was counted before it."""
    disable()
    if not _joined and (is_worker_process() or _join_late(None)):
        return
    if _counted == 0:
        _native.step()
    elif _counted > 1:
        _native.set_step(max(current_step() - _counted, 0) + 1)


def is_worker_process() -> bool:
    """Whether this is a loader's worker, or a spawned process still importing the script."""
    data, processes = map(sys.modules.get, ("torch.utils.data", "multiprocessing.process"))
    if processes is not None and getattr(processes.current_process(), "_inheriting", False):
        return True
    return hasattr(data, "get_worker_info") and data.get_worker_info() is not None  # type: ignore[union-attr]


def join() -> None:
    """Joins the job in the step that begins, unless this process is no rank."""
    if is_waiting() and not is_worker_process():
        _join()


def _join_late(next_step: int | None) -> bool:
    """Joins as the first step ends. Returns False if the script had, so the step is open."""
    status = _calls.status()
    step, is_late = status["step"], status["dir"] is None
    if is_late:
        _native.set_step(step + 1 if next_step is None else next_step)
    _join()
    if is_late and _native.is_step_asked_for(step):
        _native.log_warning(
            f"step {step} was not seen, as nothing showed where it began; call dyn_prof.init() "
            "before it"
        )
    return is_late


def _join() -> None:
    global _joined
    # A server's first requests may all have found it waiting.
    if _joined:
        return
    _joined = True
    own = _calls.status()["dir"]
    if own is None:
        _calls.init()
    elif (asked := os.environ.get("DYN_PROF_DIR")) and os.path.realpath(asked) != own:
        _native.log_warning(f"the script chose {own}, so DYN_PROF_DIR={asked} is not used")


def _forget_in_child() -> None:
    global _joined, _counted, _joiner
    _joined, _counted, _joiner = False, 0, None


os.register_at_fork(after_in_child=_forget_in_child)
