"""Brings one number from a device, without waiting for it and without launching a kernel."""

from typing import Any

import torch
from torch import Tensor

from dyn_prof._torch.tensors import unobserved

# Those that have streams, events and pinned memory.
_KINDS = ("cuda", "xpu", "npu")
_WIDEST = 8
# Places in pinned memory. Pinning can wait for the device, so it is done for many at once.
_free: list[Tensor] = []


def is_possible(tensor: Tensor) -> bool:
    return tensor.device.type in _KINDS


def _pin(count: int) -> tuple[Tensor, ...]:
    with torch.inference_mode(False):
        places = torch.empty(count, _WIDEST, dtype=torch.uint8, device="cpu", pin_memory=True)
        return places.unbind()


class HostCopy:
    """It is queued behind what made the tensor, so later changes miss it. It keeps no tensor."""

    def __init__(self, tensor: Tensor, most_at_once: int) -> None:
        with unobserved():
            if not _free:
                _free.extend(_pin(most_at_once))
            self._place = _free.pop()
            self._copy = self._place.view(tensor.dtype)[0]
            self._copy.copy_(tensor.view(()), non_blocking=True)
            backend: Any = getattr(torch, tensor.device.type)
            self._done = backend.current_stream(tensor.device).record_event()

    def read(self) -> float | None:
        if not self._done.query():
            return None
        with unobserved():
            value = float(self._copy.item())
        _free.append(self._place)
        return value
