"""What torch computes in another way under any dispatch mode, and so must run with ours off.

These are the callers of `at::isTensorSubclassLike` in torch 2.4 to 2.16, but for those whose two
ways give the same bits and strides. `tests/dump/test_operators_unchanged.py` looks for others.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

WHY = "torch would compute other bits under a dispatch mode"


def _needs_no_gradient(input: Tensor, *_: object, **__: object) -> bool:
    return not (input.requires_grad and torch.is_grad_enabled())


def _saves_for_backward(input: Tensor, *_: object, **__: object) -> bool:
    """It would save other tensors, and a checkpoint must save the same ones both times."""
    return not _needs_no_gradient(input)


def _is_on_device_or_saves(input: Tensor, *_: object) -> bool:
    return not input.is_cpu or _saves_for_backward(input)


def _broadcasts_batch(left: Tensor, right: Tensor, **_: object) -> bool:
    return left.dim() == right.dim() == 3 and left.size(0) != right.size(0)


def _promotes(input: Tensor, addend: Tensor | None) -> bool:
    """Whether it matters that the sum is made in place. Autocast calls again, with equal types."""
    is_mixed = addend is not None and addend.dtype not in (input.dtype, torch.bool)
    return is_mixed and not torch.is_autocast_enabled(input.device.type)


def _bias_promotes(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    return _promotes(input, bias)


def _mask_promotes(query: Tensor, *others: Any, **_: object) -> bool:
    return len(others) > 2 and _promotes(query, others[2])


def _smooths_with_weights(input: Tensor, target: Tensor, *options: Any) -> bool:
    # Torch leaves out trailing arguments that have their defaults, and smoothing is the fourth.
    return len(options) == 4 and options[0] is not None


OPERATORS: dict[str, Callable[..., bool]] = {
    "_scaled_dot_product_attention_math": _mask_promotes,
    "cross_entropy_loss": _smooths_with_weights,
    "ctc_loss.Tensor": _is_on_device_or_saves,
    "linalg_eigvals": _needs_no_gradient,
    "linalg_eigvalsh": _needs_no_gradient,
    "linalg_svdvals": _needs_no_gradient,
    "linear": _bias_promotes,
    "matmul": _broadcasts_batch,
    "matmul.out": _broadcasts_batch,
    "max_pool1d": _needs_no_gradient,
    "nanquantile": _saves_for_backward,
    "nanquantile.scalar": _saves_for_backward,
    "quantile": _saves_for_backward,
    "quantile.scalar": _saves_for_backward,
}
"""Composite operators of `aten`, each with a test of whether a call is affected."""

NODES = frozenset(
    {
        "AminmaxBackward0",
        "Atan2Backward0",
        "BinaryCrossEntropyBackward0",
        "BinaryCrossEntropyBackwardBackward0",
        "BinaryCrossEntropyWithLogitsBackward0",
        "ClampBackward0",
        "ClampMaxBackward1",
        "ClampMinBackward1",
        # It stands for any operator that wrote into a view.
        "CopySlices",
        "CumprodBackward0",
        "FmaxBackward0",
        "FminBackward0",
        "ForeachClampMaxBackward1List",
        "ForeachClampMinBackward1List",
        "ForeachMaxBackward1",
        "ForeachMaximumBackward0List",
        "ForeachMinimumBackward0List",
        "LinalgDetBackward0",
        "LinalgEigBackward0",
        "LinalgEighBackward0",
        "LinalgHouseholderProductBackward0",
        "LinalgMatrixExpBackward0",
        "MaskedFillBackward1",
        "MaskedSelectBackward0",
        "MaxBackward1",
        "MaximumBackward0",
        "MedianBackward0",
        "MinBackward1",
        "MinimumBackward0",
        "NanmedianBackward0",
        "OrmqrBackward0",
        "ProdBackward0",
        "ProdBackward1",
    }
)
"""Nodes of a backward pass."""
