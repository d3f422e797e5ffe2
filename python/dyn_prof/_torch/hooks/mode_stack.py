"""A thread's stack of dispatch modes, and the dispatch keys that must agree with it.

Torch turns two keys on with the first mode and off with the last. If they are on with no mode, the
next operator raises; if they are off, no mode is called. Inference mode and compiled functions
restore the keys as they end, but not the stack.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dyn_prof._torch import scopes
from dyn_prof._torch.patching import Steps, patch

_C: Any = torch._C
_KEYS = _C.DispatchKey.Python, _C.DispatchKey.PythonTLSSnapshot


class Mode(TorchDispatchMode):
    """One of ours."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def missed(self, what: str, why: str) -> None:
        """Is told that it was off the stack while `what` ran."""
        raise NotImplementedError


def ours() -> list[Mode]:
    modes = map(_C._get_dispatch_stack_at, range(_C._len_torch_dispatch_stack()))
    return [it for it in modes if isinstance(it, Mode)]


def put(modes: Sequence[Mode]) -> None:
    """At the bottom, or the job's own `with mode:` around `step()` would pop ours."""
    if modes:
        _push_all([*modes, *_pop_all()])


def take(modes: Sequence[Mode]) -> Sequence[Mode]:
    if modes:
        _push_all([it for it in _pop_all() if not any(it is mode for mode in modes)])
    return modes


def repair_keys() -> bool:
    """Returns whether they disagreed with the stack."""
    has_modes = _C._len_torch_dispatch_stack() > 0
    wrong = [it for it in _KEYS if _C._dispatch_tls_is_dispatch_key_included(it) != has_modes]
    for key in wrong:
        _C._dispatch_tls_set_dispatch_key_included(key, has_modes)
    return bool(wrong)


def without_our_modes(*_: object, **__: object) -> Steps:
    """Has a call run as if our modes were not there."""
    modes = take(ours())
    yield
    put(modes)


def follow_inference_mode() -> list[Callable[[], None]]:
    """Has inference mode save and restore only the job's own keys. Returns what undoes that.

    Our modes can then come and go inside it, and once they have gone there is nothing to repair.
    """
    # The newest torch saves them as the context is made, and older ones as it is entered.
    names = "__init__", "__enter__", "__exit__"
    return [patch(_C._InferenceMode, name, without_our_modes) for name in names]


class _CompiledCalls:
    """Repairs the keys as each compiled function returns, within those that it follows."""

    def __init__(self) -> None:
        self._frames: set[int] = set()
        self._undo: Callable[[], None] = lambda: None

    def follow(self) -> None:
        """Follows the calls that this thread is in, since their saved keys are now out of date."""
        dynamo = sys.modules.get("torch._dynamo.eval_frame")
        if not hasattr(dynamo, "_maybe_set_eval_frame"):
            return
        calls = [
            frame
            for frame in scopes.frames_from(sys._getframe(1))
            if frame.f_code.co_name == "compile_wrapper" and frame.f_globals is vars(dynamo)
        ]
        if not calls or (outermost := id(calls[-1])) in self._frames:
            return
        if not self._frames:
            # Each version restores the keys in its own way, and then calls this. The frame's own
            # end would be too late: a traceback can keep it while operators run.
            self._undo = patch(dynamo, "_maybe_set_eval_frame", self._repair)
        self._frames.add(outermost)
        scopes.after_return(calls[-1], lambda: self._forget(outermost))

    def _repair(self, *_: object) -> Steps:
        repair_keys()
        yield

    def _forget(self, frame: int) -> None:
        self._frames.discard(frame)
        if not self._frames:
            self._undo()


follow_compiled_calls = _CompiledCalls().follow


def _pop_all() -> list[object]:
    """From the bottom."""
    count = _C._len_torch_dispatch_stack()
    return [_C._pop_torch_dispatch_stack(None) for _ in range(count)][::-1]


def _push_all(modes: list[object]) -> None:
    for mode in modes:
        _C._push_on_torch_dispatch_stack(mode)
