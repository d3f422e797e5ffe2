"""The statistics of one tensor."""

from typing import TYPE_CHECKING, TypedDict

from dyn_prof import _native

if TYPE_CHECKING:
    import torch


class TensorStats(TypedDict):
    """What a tensor holds.

    ``min`` to ``norm`` are of the finite values, and None if there is none. If the values could not
    be seen, the counts are None too, and ``note`` says why.
    """

    dtype: str
    shape: list[int]
    count: int | None
    min: float | None
    max: float | None
    mean: float | None
    abs_mean: float | None
    norm: float | None
    nan_count: int | None
    inf_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    zero_count: int | None
    note: str | None


def tensor_stats(tensor: "torch.Tensor") -> TensorStats:
    """Measures a tensor of any kind, without changing it. Anything else is a TypeError.

    On the host it takes one pass over the tensor's own memory. On a device it waits for the result.
    """
    return _native.measure_tensors([tensor])[0]
