"""The memory behind a tensor, found without running the job's code or changing the tensor."""

import contextlib
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

_C: Any = torch._C
# Where a DTensor, the first FSDP and ZeRO-3 keep a rank's own part.
_SHARDS = ("_local_tensor", "_local_shard", "ds_tensor")


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    """That of this rank's part. Call it with `__torch_function__` disabled."""
    part = _own_part(tensor)
    # Sparse tensors and those of `vmap` have none to ask for.
    with contextlib.suppress(RuntimeError):
        is_wrapper = _C._dispatch_keys(part).has(_C.DispatchKey.Python)
        # To ask for the address of a lazy clone would copy it.
        if not is_wrapper and not _C._is_cow_tensor(part):
            return part.untyped_storage()
    return None


def _own_part(tensor: Tensor) -> Tensor:
    is_plain = type(tensor) in (Tensor, nn.Parameter)
    for key in vars(tensor).keys() & _SHARDS if is_plain else _SHARDS:
        with contextlib.suppress(AttributeError):
            part: Tensor = object.__getattribute__(tensor, key)
            if issubclass(type(part), Tensor):
                return part
    return tensor
