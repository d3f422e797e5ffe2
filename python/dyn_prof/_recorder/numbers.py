"""The logged numbers that python/src/numbers.rs cannot read itself.

One that a device has yet to compute waits here, with its step, until it can be had at once.
Each `add_` function returns why its value is left out, if it is.
"""

import sys
import threading
from collections import deque
from numbers import Real
from typing import Any, Protocol

from dyn_prof import _native
from dyn_prof._recorder.devices import is_capturing

_MAX_WAITING = 1024


class _Later(Protocol):
    def read(self) -> float | None:
        """The number, unless the device has yet to get that far."""


_waiting: deque[tuple[int, str, _Later]] = deque()
_reading = threading.Lock()


def begin() -> None:
    global _reading
    _reading = threading.Lock()
    _waiting.clear()


def end() -> None:
    if _waiting:
        _native.add_unseen("the last logged numbers: the device had yet to compute them")


def add_object(step: int, name: str, value: Any) -> str | None:
    """Only known types are converted, since the `__float__` of another may wait for a device."""
    if _is_a(value, "jax", "Array") or _is_a(value, "jax.core", "Tracer"):
        return _add_from_jax(step, name, value)
    if _is_a(value, "numpy", "ndarray") or _is_a(value, "numpy", "generic"):
        if value.size != 1:
            return _too_many(value)
        value = value.item()
    if isinstance(value, Real) or _is_a(value, "decimal", "Decimal"):
        _native.add_number(step, name, float(value))
    elif value is not None:
        return f"it is a {type(value).__name__}; log a real number"
    return None


def add_from_device(step: int, name: str, tensor: Any) -> str | None:
    """`tensor` is None if a CUDA graph's capture has kept it from being looked at."""
    from dyn_prof._torch import host_copies

    if tensor is None or is_capturing():
        _native.add_unseen("numbers that were logged while a graph was captured")
        return "a graph is being captured; log it after each replay"
    if not host_copies.is_possible(tensor):
        why = "they cannot be read without waiting"
        _native.add_unseen(f"numbers on {tensor.device.type} devices: {why}")
        return f"it is on {tensor.device.type}, where reading waits; log its item() now and then"
    if _has_room():
        _waiting.append((step, name, host_copies.HostCopy(tensor, _MAX_WAITING)))
    return None


def add_ready() -> None:
    """Adds the numbers that have come, in the order in which they were logged."""
    if not _waiting or _reading.locked() or is_capturing():
        return
    with _reading:
        while _waiting:
            step, name, later = entry = _waiting.popleft()
            try:
                if (value := later.read()) is None:
                    return _waiting.appendleft(entry)
                _native.add_number(step, name, value)
            except _Gone:
                _native.add_unseen("some logged numbers: JAX deleted them before they were ready")
                _native.warn_of_number(name, "it was donated or deleted; log a copy of it")


def _has_room() -> bool:
    add_ready()
    if len(_waiting) >= _MAX_WAITING:
        _native.add_unseen("some logged numbers: the device was too far behind")
    return len(_waiting) < _MAX_WAITING


def _add_from_jax(step: int, name: str, array: Any) -> str | None:
    if _is_a(array, "jax.core", "Tracer"):
        return "JAX is tracing it; return it from the function, and log it there"
    if array.size != 1:
        return _too_many(array)
    if array.dtype.kind not in "biufV":
        return f"it is a {array.dtype}; log a real number"
    if not array.is_fully_replicated:
        return "its value would take a collective; log a replicated array"
    if _has_room():
        _waiting.append((step, name, _JaxNumber(array)))
        add_ready()
    return None


class _Gone(Exception):
    pass


class _JaxNumber:
    def __init__(self, array: Any) -> None:
        self._array = array
        with self._allowing_transfer():
            array.copy_to_host_async()

    def read(self) -> float | None:
        if self._array.is_deleted():
            raise _Gone
        if not self._array.is_ready():
            return None
        with self._allowing_transfer():
            return float(self._array.item())

    @staticmethod
    def _allowing_transfer() -> Any:
        return sys.modules["jax"].transfer_guard_device_to_host("allow")


def _too_many(array: Any) -> str:
    return f"its shape is {list(array.shape)}; log one number, such as its mean()"


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
