"""What `dyn-prof attach` has a rank's main thread run, wherever that is, with a call of `main`.

It is run from a copy, in a Python that may have no dyn_prof, and nothing may be raised from it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


def main(plan: "dict[str, Any]") -> None:
    # Dynamo would be offered each of our frames, if this has interrupted a compiled function.
    dynamo = getattr(sys.modules.get("torch._C"), "_dynamo", None)
    compiler = dynamo and dynamo.eval_frame.set_eval_frame(None)
    try:
        _attach(plan)
    except Exception as error:
        _answer(plan, state="failed", reason=f"{type(error).__name__}: {error}")
    finally:
        if dynamo:
            dynamo.eval_frame.set_eval_frame(compiler)


def _attach(plan: "dict[str, Any]") -> None:
    # A child that was forked before the request was met has inherited it.
    if os.getpid() not in plan["pids"]:
        return
    if _is_busy(sys._getframe()):
        return _answer(plan, state="busy")
    if "torch" not in sys.modules:
        reason = "it has not imported torch, whose updates are the steps; use `dyn-prof run`"
        return _answer(plan, state="failed", reason=reason)
    for name in ("dyn_prof", "_dyn_prof_start"):
        _load(name, plan["modules"][name])
    from dyn_prof._auto import attached

    attached.begin(plan, lambda **answer: _answer(plan, **answer))


def _is_busy(frame: "FrameType | None") -> bool:
    """Whether modules may be half made, or patched by a compiler that will put them back."""
    while frame is not None:
        file = frame.f_code.co_filename
        if file.startswith("<frozen importlib") or file.endswith("/_dynamo/convert_frame.py"):
            return True
        frame = frame.f_back
    return False


def _load(name: str, path: str) -> None:
    """Not by `sys.path`, where the command's other packages would hide the job's own."""
    import importlib.util

    if name in sys.modules:
        return
    spec: Any = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise


def _answer(plan: "dict[str, Any]", **answer: object) -> None:
    import contextlib
    import json
    from pathlib import Path

    # The command may have given up, and removed the directory.
    with contextlib.suppress(OSError):
        draft = Path(plan["exchange"], f"{os.getpid()}.draft")
        draft.write_text(json.dumps(answer))
        draft.replace(draft.with_suffix(".json"))
