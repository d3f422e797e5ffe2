"""Has the recorder told when a rank waits for a collective's handle, which could look like work."""

import sys

from dyn_prof import _native

_unwrapped = {
    *(("Work", name) for name in ("is_completed", "wait", "get_future")),
    *(("Future", name) for name in ("done", "wait", "then")),
}


def follow() -> None:
    """A job with no process group is left as it is, and so is a method that has a hook on it."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if not (_unwrapped and _native.is_recording() and getattr(c10d, "is_initialized", bool)()):
        return
    torch = sys.modules["torch"]
    classes = {"Work": torch.distributed.Work, "Future": torch._C.Future}
    for kind, name in list(_unwrapped):
        method = vars(classes[kind]).get(name)
        if type(method).__name__ == "instancemethod":
            _unwrapped.discard((kind, name))
            setattr(classes[kind], name, _native.wrap_handle_method(method, name, kind == "Work"))
