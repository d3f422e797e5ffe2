"""Keeps Dynamo from noticing our global module hooks, for as long as there are any.

With them in sight, a strict export raises, a compiled model warns, and what is compiled has
another graph, and is compiled again once they are gone.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules import module as registry

_FRAMES = "torch._dynamo.convert_frame"
_TABLES = (
    "_global_backward_pre_hooks",
    "_global_backward_hooks",
    "_global_forward_pre_hooks",
    "_global_forward_hooks",
)
_ORIGINAL = "_dyn_prof_original"
_torchs_own_check: Callable[[], object] | None = getattr(registry, "_has_any_global_hook", None)


def _ignores_hooks() -> bool:
    """An older Dynamo guards on their absence, so it would compile again on every call."""
    config = sys.modules["torch._dynamo.config"]
    return hasattr(torch.compiler, "_compile_session_context") and config.skip_nnmodule_hook_guards


# The functions that look at the hooks, and when those can be hidden from each. Dynamo has
# callbacks for this, but an export does not run them, and `torch._dynamo.reset` drops them.
_ENTRY_POINTS: list[tuple[str, str, Callable[[], bool]]] = [
    (_FRAMES, "_compile", _ignores_hooks),
    (_FRAMES, "_fullgraph_capture_frame", lambda: True),
    (_FRAMES, "get_traced_fn", lambda: True),
    ("torch._dynamo.functional_export", "get_traced_fn", lambda: True),
]


def update() -> None:
    """Follows each change to our hooks."""
    has_ours = _has_ours()
    if _torchs_own_check is not None:
        registry._has_any_global_hook = _has_others if has_ours else _torchs_own_check
    _wrap_entry_points()
    awaits_dynamo = has_ours and _FRAMES not in sys.modules
    if awaits_dynamo != (_ImportListener in sys.meta_path):
        # A new list, since another thread may be going through the old one.
        others = [it for it in sys.meta_path if it is not _ImportListener]
        sys.meta_path = [_ImportListener, *others] if awaits_dynamo else others


class _ImportListener:
    """Finds nothing. The job's first export imports Dynamo, and more modules after it."""

    @staticmethod
    def find_spec(*_: object, **__: object) -> None:
        _wrap_entry_points()


def _wrap_entry_points() -> None:
    has_ours = _has_ours()
    for path, name, can_hide in _ENTRY_POINTS:
        module = sys.modules.get(path)
        if (present := getattr(module, name, None)) is None:
            continue
        original = getattr(present, _ORIGINAL, None)
        if has_ours and original is None:
            setattr(module, name, _without_our_hooks(present, can_hide))
        elif not has_ours and original is not None:
            setattr(module, name, original)


def _without_our_hooks(function: Callable[..., Any], can_hide: Callable[[], bool]) -> object:
    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> Any:
        tables = [getattr(registry, name) for name in _TABLES] if can_hide() else []
        taken = [(it, key, it.pop(key, None)) for it in tables for key in list(it) if _is_ours(key)]
        try:
            return function(*args, **kwargs)
        finally:
            for table, key, hook in taken:
                # Unless another thread has removed our hooks meanwhile.
                if hook is not None and key in registry._global_forward_hooks_always_called:
                    table.setdefault(key, hook)

    setattr(call, _ORIGINAL, function)
    return call


def _is_ours(key: object) -> bool:
    return isinstance(key, str)


def _has_ours() -> bool:
    return any(map(_is_ours, list(registry._global_forward_hooks_always_called)))


def _has_others() -> bool:
    return any(not _is_ours(key) for name in _TABLES for key in list(getattr(registry, name)))
