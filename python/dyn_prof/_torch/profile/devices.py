"""Which accelerator a capture records, and the care that it needs."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from dyn_prof import _native
from dyn_prof._torch import scopes
from dyn_prof._torch.patching import wrapping

_KINDS = ("cuda", "xpu")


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

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._module: Any = getattr(torch, kind)
        self._index = self._module.current_device()
        self._graphs: set[int] = set()

    def has_memory(self) -> bool:
        """`torch.compile` starts CUDA also for a job on the CPU, which then reserves nothing."""
        try:
            return any(map(self._module.memory_reserved, range(self._module.device_count())))
        except (AttributeError, RuntimeError) as error:
            if _native.is_from_signal_handler(error):
                raise
            return True  # An allocator need not give figures.

    def synchronize(self) -> None:
        """Waits for the recorded steps' kernels, which would otherwise miss the trace."""
        # That would void a graph. Its capture began with a wait, and has run no kernel since.
        if not self._graphs and not scopes.is_capturing_graph():
            self._module.synchronize(self._index)

    @contextlib.contextmanager
    def following_graphs(self) -> Iterator[None]:
        """Learns of the graphs that other threads capture, which a wait would void as well."""

        def begin(original: Any, graph: object, *args: object, **kwargs: object) -> None:
            self._graphs.add(id(graph))
            original(graph, *args, **kwargs)

        def end(original: Any, graph: object) -> None:
            try:
                original(graph)
            finally:
                self._graphs.discard(id(graph))

        graphs = torch.cuda.CUDAGraph
        with wrapping(graphs, "capture_begin", begin), wrapping(graphs, "capture_end", end):
            yield

    def selected(self) -> contextlib.AbstractContextManager[None]:
        """Another thread's current device is device 0, where it would make a context."""
        context: contextlib.AbstractContextManager[None] = self._module.device(self._index)
        return context


def choose(activities: list[str] | None, warn: Callable[[str], None]) -> Device | None:
    """The device that the job uses and `activities` allows. Profiling never initializes one."""
    in_use = [kind for kind in _KINDS if _is_in_use(kind)]
    wanted = in_use if activities is None else [name.lower() for name in activities]
    for absent in (kind for kind in wanted if kind != "cpu" and kind not in in_use):
        warn(f"activities names {absent.upper()}, but this job uses no such device")
    return next((Device(kind) for kind in wanted if kind in in_use), None)


def _is_in_use(kind: str) -> bool:
    module = getattr(torch, kind, None)
    return module is not None and bool(module.is_initialized())
