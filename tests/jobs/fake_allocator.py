"""A stand-in for CUDA's caching allocator, as far as a capture of memory can tell.

Its snapshots have the keys that `torch.cuda.memory._snapshot` documents. It has one segment.
"""

import sys
import time
import traceback
from collections import deque

import fake_device
import torch
from torch._C._profiler import gather_traceback, symbolize_tracebacks

START, SIZE = 1 << 40, 64 << 20
settings = None
"""What the history was last turned on with, while it is on."""
_trace = deque()
_blocks = {}


def allocate(size):
    """Returns the address: the first at which there is room."""
    address = next(at for at, length, is_used in _layout() if not is_used and length >= size)
    _blocks[address] = size
    _note("alloc", address, size)
    return address


def free(address):
    size = _blocks.pop(address)
    _note("free_requested", address, size)
    _note("free_completed", address, size)


def _layout():
    at = START
    for address, size in [*sorted(_blocks.items()), (START + SIZE, 0)]:
        yield from [(at, address - at, False)] if address > at else []
        yield from [(address, size, True)] if size else []
        at = address + size


def _note(action, address, size):
    if settings is not None:
        stack = traceback.walk_stack(sys._getframe(2))
        frames = [
            {"filename": it.f_code.co_filename, "name": it.f_code.co_name, "line": line}
            for it, line in stack
        ]
        entry = {"action": action, "addr": address, "size": size, "stream": 0, "frames": frames}
        # The real clock is coarse, so what follows at once must not seem to come first.
        time.sleep(1e-5)
        _trace.append(entry | {"time_us": time.time_ns() // 1000})
        time.sleep(1e-5)


def _record(enabled="all", *, max_entries=sys.maxsize, **options):
    global settings, _trace
    settings = enabled and options | {"max_entries": max_entries}
    _trace = deque(maxlen=max_entries)


def _snapshot():
    # As the real one does for its frames.
    symbolize_tracebacks([gather_traceback(True, False, False)])
    blocks = [
        {"address": at, "size": size, "requested_size": size, "frames": []}
        | {"state": "active_allocated" if is_used else "inactive"}
        for at, size, is_used in _layout()
    ]
    used = sum(_blocks.values())
    segment = {"device": 1, "address": START, "total_size": SIZE, "stream": 0, "blocks": blocks}
    segment |= {"segment_type": "large", "allocated_size": used, "active_size": used}
    return {"segments": [segment], "device_traces": [[], list(_trace)]}


torch.cuda.memory._record_memory_history, torch.cuda.memory._snapshot = _record, _snapshot
torch._C._cuda_isHistoryEnabled = lambda: settings is not None
torch.cuda.memory_reserved = lambda index: fake_device._stats(index)["reserved_bytes"]["all"][
    "current"
]
