"""Which accelerator a capture records, and the care that it needs."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

_KINDS = ("cuda", "xpu")
# Detaching CUPTI crashed CUDA graphs before this release.
_SAFE_TO_DETACH = (12, 6)


class Nvtx:
    """NVTX, with the calls of mstx. Torch offers no domains of it."""

    def mark(self, message: str, stream: object, domain: str) -> None:
        torch.cuda.nvtx.mark(message)

    def range_start(self, message: str, stream: object, domain: str) -> int:
        return int(torch.cuda.nvtx.range_start(message))

    def range_end(self, range_id: int, domain: str) -> None:
        torch.cuda.nvtx.range_end(range_id)


class Device:
    """The job's current device, which is a property of the job's thread."""

    def __init__(self, kind: str, warn: Callable[[str], None]) -> None:
        self.kind = kind
        self._module: Any = getattr(torch, kind)
        self._index = self._module.current_device()
        self._warn = warn

    def synchronize(self) -> None:
        """Waits for the recorded steps' kernels, which would otherwise miss the trace."""
        self._module.synchronize(self._index)

    def selected(self) -> contextlib.AbstractContextManager[None]:
        """Another thread's current device is device 0, where it would make a context."""
        context: contextlib.AbstractContextManager[None] = self._module.device(self._index)
        return context

    @contextlib.contextmanager
    def detaching_afterwards(self) -> Iterator[None]:
        """Has Kineto detach CUPTI when it stops, or the job would stay 10 to 20% slower."""
        version = torch.version.cuda
        # Torch itself sets the variable to 0 where it knows better.
        if self.kind != "cuda" or version is None or "TEARDOWN_CUPTI" in os.environ:
            yield
        elif tuple(map(int, version.split(".")[:2])) < _SAFE_TO_DETACH:
            self._warn(
                f"on CUDA {version}, CUPTI stays attached and may slow later steps; if the job "
                "uses no CUDA graphs, start it with TEARDOWN_CUPTI=1"
            )
            yield
        else:
            os.environ["TEARDOWN_CUPTI"] = "1"
            try:
                yield
            finally:
                if os.environ.get("TEARDOWN_CUPTI") == "1":
                    del os.environ["TEARDOWN_CUPTI"]


def choose(activities: list[str] | None, warn: Callable[[str], None]) -> Device | None:
    """The device that the job uses and `activities` allows. Profiling never initializes one."""
    in_use = [kind for kind in _KINDS if _is_in_use(kind)]
    wanted = in_use if activities is None else [name.lower() for name in activities]
    for absent in (kind for kind in wanted if kind != "cpu" and kind not in in_use):
        warn(f"activities names {absent.upper()}, but this job uses no such device")
    return next((Device(kind, warn) for kind in wanted if kind in in_use), None)


def _is_in_use(kind: str) -> bool:
    module = getattr(torch, kind, None)
    return module is not None and bool(module.is_initialized())
