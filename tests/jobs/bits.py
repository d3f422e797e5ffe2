"""Results in a form that is equal only if they are the same, bit for bit."""

import torch
from torch.utils._pytree import tree_leaves


def bits_of(results):
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return [_bits_of(it) for it in tree_leaves(results)]


def _bits_of(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    dense = value.detach().to_dense().resolve_conj().resolve_neg()
    # Strides decide the order of later sums, but those of a single element decide nothing.
    strides = [it for it, size in zip(dense.stride(), dense.shape, strict=True) if size > 1]
    flat = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.flatten())
    data = flat.view(torch.uint8).numpy().tobytes()
    return value.dtype, value.shape, value.requires_grad, strides if data else None, data
