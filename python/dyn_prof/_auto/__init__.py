"""Steps that dyn_prof counts by itself, in a script that knows nothing of it.

A process joins its job at its first step, so launchers and DataLoader workers never do.
"""

import importlib.util
import os
import sys

from dyn_prof import _calls, _native

_joined = False
_retired = False
_counted = 0


def is_wanted() -> bool:
    """Torch_npu answers its own variables, where it is installed."""
    if os.environ.get("DYN_PROF_DIR"):
        return True
    asked = os.environ.get("PROF_CONFIG_PATH") or os.environ.get("MSMONITOR_USE_DAEMON") == "1"
    return bool(asked) and importlib.util.find_spec("torch_npu") is None


def begin() -> None:
    """Counts steps from now on, until the script shows that it counts them itself."""
    if is_wanted() and not _retired:
        _native.intercept_step(_take_over)


def step() -> None:
    global _counted
    if not _retired and _join():
        _counted += 1
        _native.counted_step()


def has_joined() -> bool:
    return _joined


def retire() -> None:
    """Leaves the counting to a trainer's callback."""
    global _retired
    _retired = True
    _native.intercept_step(None)


def _take_over() -> None:
    """Stands in for the script's first `step()`, which covers all that was counted before it."""
    retire()
    if not _join():
        return
    if _counted == 0:
        _native.step()
    elif _counted > 1:
        _native.set_step(max(_calls.status()["step"] - _counted, 0) + 1)


def _join() -> bool:
    global _joined
    if not _joined:
        data = sys.modules.get("torch.utils.data")
        if data is not None and data.get_worker_info() is not None:
            return False
        _joined = True
        own = _calls.status()["dir"]
        if own is None:
            _calls.init()
        elif (asked := os.environ.get("DYN_PROF_DIR")) and os.path.realpath(asked) != own:
            _native.log_warning(f"the script chose {own}, so DYN_PROF_DIR={asked} is not used")
    return True


def _forget_in_child() -> None:
    global _joined, _counted
    _joined, _counted = False, 0


os.register_at_fork(after_in_child=_forget_in_child)
