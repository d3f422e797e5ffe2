"""Has the recorder told when a rank waits for a collective's handle, which could look like work."""

import sys
from types import BuiltinFunctionType

from dyn_prof import _native

_unwrapped = {
    *(("Work", name) for name in ("is_completed", "wait", "get_future")),
    *(("Future", name) for name in ("done", "wait", "then", "add_done_callback")),
    ("_C", "_collect_all"),
}


def follow() -> None:
    """A job with no process group is left as it is, and so is a function with a hook on it."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if not (_unwrapped and _native.is_recording() and getattr(c10d, "is_initialized", bool)()):
        return
    torch = sys.modules["torch"]
    owners = {"Work": torch.distributed.Work, "Future": torch._C.Future, "_C": torch._C}
    for kind, name in list(_unwrapped):
        entry = vars(owners[kind])[name]
        original = getattr(entry, "__func__", entry)
        if isinstance(original, BuiltinFunctionType):
            _unwrapped.discard((kind, name))
            wrapper = _native.wrap_handle_call(original, name, kind == "Work")
            wrapper.__module__ = original.__module__
            setattr(owners[kind], name, wrapper if entry is original else type(entry)(wrapper))
