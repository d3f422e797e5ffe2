"""Has the recorder told when a rank waits for a collective's handle, which could look like work."""

import sys
from types import BuiltinFunctionType
from typing import Any

from dyn_prof import _native

# A group's collectives, in all versions. Gloo's threads have no part in sends and receives.
_COLLECTIVES = """
    barrier broadcast reduce allreduce allreduce_coalesced gather gather_into_tensor gather_single
    allgather _allgather_base allgather_coalesced allgather_into_tensor_coalesced all_gather_single
    all_gather_single_coalesced scatter reduce_scatter _reduce_scatter_base reduce_scatter_single
    reduce_scatter_single_coalesced reduce_scatter_tensor_coalesced alltoall alltoall_base
    all_to_all_single
"""
_unwrapped = {
    *(("ProcessGroup", name) for name in _COLLECTIVES.split()),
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
    owners = {"Future": torch._C.Future, "_C": torch._C}
    for kind, name in list(_unwrapped):
        owner = owners.get(kind) or getattr(torch.distributed, kind)
        entry: Any = vars(owner).get(name)
        original = getattr(entry, "__func__", entry)
        if entry is None:
            _unwrapped.discard((kind, name))
        elif isinstance(original, BuiltinFunctionType):
            _unwrapped.discard((kind, name))
            if kind == "ProcessGroup":
                wrapper = _native.wrap_group_call(original, name)
            else:
                wrapper = _native.wrap_handle_call(original, name, kind == "Work")
            wrapper.__module__ = original.__module__
            setattr(owner, name, wrapper if entry is original else type(entry)(wrapper))
