"""What the core asks of Python: a probe for a capture, this process's rank, and its store."""

import sys

from dyn_prof._native import Capture
from dyn_prof.backend import Backend, Probe

NAMES = ("auto", "torch", "native")


class Frameworks:
    def __init__(self, backend: str | Backend) -> None:
        if not callable(backend) and backend not in NAMES:
            raise ValueError(f"backend is {backend!r}; use one of {', '.join(NAMES)}, or a Backend")
        self._backend = backend

    def probe(self, capture: Capture) -> Probe | None:
        """The probe for `capture`, or None for the native one."""
        backend = _imported_framework() if self._backend == "auto" else self._backend
        if not isinstance(backend, str):
            return backend(capture)
        if backend == "torch":
            from dyn_prof._torch.probe import TorchProbe

            return TorchProbe(capture)
        return None

    def placement(self) -> tuple[int, int] | None:
        """The rank and size of the process group, once there is one."""
        # Not `torch.distributed`, which is in `sys.modules` long before it has its functions.
        c10d = sys.modules.get("torch.distributed.distributed_c10d")
        if c10d is None or not hasattr(c10d, "get_world_size") or not c10d.is_initialized():
            return None
        return c10d.get_rank(), c10d.get_world_size()

    def store(self) -> object:
        """A connection to the process group's store, or None if there is none to be had."""
        from dyn_prof._torch.store import connect

        return connect()


def _imported_framework() -> str:
    return "torch" if sys.modules.get("torch") is not None else "native"
