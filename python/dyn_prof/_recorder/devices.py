"""The figures of the device's allocator, which are on the host, and which GPU the job uses."""

import sys
from typing import Any

from dyn_prof import _native
from dyn_prof._detect import jax_is_running

_KINDS = ("cuda", "xpu", "npu")
# How many reports go by before every GPU is looked at again.
_SEARCH_PERIOD = 16


def is_capturing() -> bool:
    """Whether this thread's work is going into a graph, which a look at the device would void."""
    ask = getattr(in_use()[1], "is_current_stream_capturing", None)
    return bool(ask and ask())


def in_use() -> tuple[str, Any]:
    """The kind of device that torch has started, and its module."""
    # Not `sys.modules["torch.cuda"]`, which is there long before it has its functions.
    modules = getattr(sys.modules.get("torch"), "__dict__", {})
    for kind in _KINDS:
        if kind in modules and modules[kind].is_initialized():
            return kind, modules[kind]
    return "cpu", None


class TorchDevice:
    """The device on which this process has reserved the most."""

    def __init__(self) -> None:
        self._index: int | None = None
        self._retries = self._total = 0
        self._reports = 0
        self._used: set[int] = set()

    def report(self) -> None:
        kind, module = in_use()
        if module is None:
            return
        if kind != "cuda":
            indices = [module.current_device()]
        elif self._index is None or self._reports % _SEARCH_PERIOD == 0:
            # A job need not make its GPU the current one.
            indices = list(range(module.device_count()))
        else:
            indices = [self._index]
        self._reports += 1
        try:
            found = [(*figures(module, it), it) for it in indices]
        except (AttributeError, KeyError, RuntimeError) as error:
            if _native.is_from_signal_handler(error):
                raise
            _native.add_unseen("the device's memory: its allocator gives no figures")
            # Any reserved byte tells the rules that the job has a device.
            found = [(1, 0, 0, module.current_device())]
        reserved, allocated, retries, index = max(found)
        if not reserved:
            return
        known = len(self._used)
        self._used.update(it[-1] for it in found if it[0])
        if index != self._index or len(self._used) > known:
            self._index, self._retries = index, retries
            self._total = getattr(module.get_device_properties(index), "total_memory", 0)
            _name_gpu(kind, module, index, is_only=len(self._used) == 1)
        # The job may have reset the count.
        new_retries = retries - self._retries if retries >= self._retries else retries
        self._retries = retries
        _native.add_device_memory(allocated, reserved, self._total, new_retries)


def figures(module: Any, index: int) -> tuple[int, int, int]:
    """The reserved and the allocated bytes, and the count of retries."""
    # `memory_stats` would flatten and sort them all.
    stats = module.memory_stats_as_nested_dict(index)
    reserved, allocated = stats["reserved_bytes"]["all"], stats["allocated_bytes"]["all"]
    return reserved["current"], allocated["current"], stats.get("num_alloc_retries", 0)


def _name_gpu(kind: str, module: Any, index: int, is_only: bool) -> None:
    if kind != "cuda":
        _native.add_unseen("the device's clocks: only those of NVIDIA's GPUs are read")
    elif uuid := getattr(module.get_device_properties(index), "uuid", None):
        _native.set_gpu(f"GPU-{uuid}", is_only)
    else:
        _native.add_unseen("the GPU's clocks: this torch is too old to give the GPU's UUID")


def report_jax() -> None:
    # A CPU has no figures.
    if jax_is_running() and (stats := sys.modules["jax"].local_devices()[0].memory_stats()):
        allocated = stats.get("bytes_in_use", 0)
        reserved, total = stats.get("pool_bytes", allocated), stats.get("bytes_limit", 0)
        _native.add_device_memory(allocated, reserved, total, 0)
        _native.add_unseen("the device's clocks: JAX does not give its UUID")
