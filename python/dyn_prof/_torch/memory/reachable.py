"""Two leaks that no allocator shows: a graph that is kept, and batches from loader workers."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from dyn_prof._torch.memory.storages import storage_of

_C: Any = torch._C
# The job waits for the search.
_MAX_NODES = 200_000


def next_node_number() -> int:
    """Each thread numbers the autograd nodes that it makes."""
    return int(_C._autograd._get_sequence_nr())


def leads_to_node(tensors: list[Tensor], numbers: range) -> bool:
    waiting: list[Any] = []
    for tensor in tensors:
        # A view refuses once its base has been changed in certain ways.
        with contextlib.suppress(RuntimeError):
            waiting.append(tensor.grad_fn)
    seen: set[object] = {None}
    while waiting and len(seen) < _MAX_NODES:
        if (node := waiting.pop()) not in seen:
            if node._sequence_nr() in numbers:
                return True
            seen.add(node)
            waiting.extend(parent for parent, _ in node.next_functions)
    return False


def in_shared_memory(tensors: list[Tensor]) -> tuple[int, int]:
    """How many storages are, and their bytes."""
    storages = (it for tensor in tensors if (it := storage_of(tensor)) is not None)
    sizes = {
        it._cdata: it.nbytes() for it in storages if it.device.type == "cpu" and it.is_shared()
    }
    return len(sizes), sum(sizes.values())
