"""Results that torch leaves open, so that right kernels of two devices may differ in them."""

from typing import Any

import torch
from torch import Tensor

from dyn_prof._torch.crosscheck.sandbox import RefusedError

_NO_REDUCTION = 0


def specified(base: str, args: list[Any], kwargs: dict[str, Any], results: list[Any]) -> list[Any]:
    """`results`, with None for one that is left open. Raises if all are."""
    if _writes_twice(base.rstrip("_"), args, kwargs):
        raise RefusedError("it writes an element twice, in no set order")
    if base.lstrip("_").startswith("linalg_") and base.endswith("_ex") and results[-1].any():
        raise RefusedError("its matrix has no such factors, and so it has no set result")
    if base in ("nll_loss_forward", "nll_loss2d_forward") and args[3] == _NO_REDUCTION:
        return [results[0], None]  # CUDA does not write the total weight.
    # One device fills in what was not asked for, and another leaves it empty.
    if "batch_norm" in base:
        return [None if isinstance(it, Tensor) and not it.numel() else it for it in results]
    if base == "unique_dim":
        inverse, counts = [*args[3:], False, False][:2]
        return [results[0], results[1] if inverse else None, results[2] if counts else None]
    return results


def _writes_twice(base: str, args: list[Any], kwargs: dict[str, Any]) -> bool:
    if base == "scatter" and isinstance(args[3], Tensor) and "reduce" not in kwargs:
        return _has_repeats(args[2], args[1])
    if base == "index_copy":
        return _has_repeats(args[2].flatten(), 0)
    if base in ("max_unpool2d", "max_unpool3d"):
        return _has_repeats(args[1].flatten(-int(base[-2])), -1)
    if base not in ("put", "index_put", "_index_put_impl", "_unsafe_index_put"):
        return False
    target, indices, values, *flags = args
    if values.numel() <= 1 or any(flags[:1]):  # The first flag is `accumulate`.
        return False
    places = torch.arange(target.numel(), device=target.device).view(target.shape)
    written = places.take(indices) if base == "put" else torch.ops.aten.index(places, indices)
    return _has_repeats(written.flatten(), 0)


def _has_repeats(indices: Tensor, dim: int) -> bool:
    return indices.numel() > 1 and bool((indices.sort(dim).values.diff(dim=dim) == 0).any())
