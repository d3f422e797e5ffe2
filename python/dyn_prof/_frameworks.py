"""What the core asks of Python: a probe for a capture, this process's rank, and its store.

Nothing here imports a framework that the job has not imported itself.
"""

import importlib
import os
import sys
from typing import Any

from dyn_prof import _before_torch, _exiting, _native
from dyn_prof._detect import framework_in_use, process_group
from dyn_prof._native import Capture, Observer, is_dying, wait_for_death
from dyn_prof.backend import Backend, Probe

_PROBES = {
    "torch": ("dyn_prof._torch.profile.probe", "TorchProbe"),
    "torch_npu": ("dyn_prof._npu.probe", "NpuProbe"),
    "jax": ("dyn_prof._jax", "JaxProbe"),
}
_TENSOR_PROBES = {
    "dump": ("dyn_prof._torch.dump", "DumpProbe"),
    "crosscheck": ("dyn_prof._torch.crosscheck.probe", "CrosscheckProbe"),
    "memory": ("dyn_prof._memory", "MemoryProbe"),
}
_NAMES = ("auto", *_PROBES, "native")


class Frameworks:
    def __init__(self, backend: str | Backend) -> None:
        if not callable(backend) and backend not in _NAMES:
            raise ValueError(f"backend is {backend!r}; use {', '.join(_NAMES)} or a Backend")
        self._backend = backend
        self._watcher: Any = None

    def probe(self, capture: Capture) -> Probe | None:
        """The probe for `capture`, or None for the native one."""
        backend = self._chosen()
        if backend == "native":
            if self._backend == "auto":
                _before_torch.defer(_native.begin_capture_again)
            return None
        return (_load(*_PROBES[backend]) if isinstance(backend, str) else backend)(capture)

    def needs_scratch(self) -> bool:
        """Whether a profile would write a raw trace."""
        return self._chosen() != "native"

    def _chosen(self) -> str | Backend:
        return framework_in_use() if self._backend == "auto" else self._backend

    def tensor_probe(self, capture: Capture) -> Probe | None:
        """The probe for a task that looks at tensors, whichever backend profiles."""
        task = capture.request["task"]
        is_early = _before_torch.defer(_native.begin_capture_again)
        if task != "memory" and "torch" not in sys.modules:
            return _before_torch.PlaceholderProbe() if is_early else None
        return _load(*_TENSOR_PROBES[task])(capture)

    def watch(self, phase: str, observer: Observer) -> None:
        """Calls the method `phase` of the watcher, which lasts from "begin_step" to "idle"."""
        if phase == "recheck":
            _new_watcher(observer).recheck()
            return
        if phase == "begin_step" and self._watcher is None:
            if _before_torch.defer(_native.watch_from_here):
                return
            self._watcher = _new_watcher(observer)
        watcher = self._watcher
        if phase == "idle":
            self._watcher = None
        if watcher is not None:
            getattr(watcher, phase)()

    def defer(self) -> str | None:
        """Where this thread is, if no probe may be driven there. Calls the core once it left."""
        if "torch" not in sys.modules:
            return None
        from dyn_prof._torch.safe_points import defer

        return defer(wait_for_death) if is_dying() else defer()

    def interrupt(self, thread: int) -> None:
        """Has the thread with this native id poll its capture soon."""
        if is_dying() and thread == os.getpid():
            _exiting.interrupt_main_thread()
        elif "torch" in sys.modules:
            from dyn_prof._torch.safe_points import interrupt

            interrupt(thread)

    def contents(self) -> object:
        """The modules and tensors that can be inspected, in a job that has imported torch."""
        from dyn_prof._torch.contents import contents

        return contents()

    def placement(self) -> tuple[int, int] | None:
        """The rank and size of the process group, once there is one."""
        if c10d := process_group():
            return c10d.get_rank(), c10d.get_world_size()
        jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
        return (jax.process_id, jax.num_processes) if jax and jax.client else None

    def store_address(self) -> tuple[str, int] | None:
        """Where the process group's store is, if other hosts could reach it."""
        if "torch.distributed" not in sys.modules:
            return None
        from dyn_prof._torch.store import address

        return address()

    def collective_timeout(self) -> float | None:
        """The seconds for which the job's collectives wait for a rank, if it has any."""
        if not process_group():
            return None
        from dyn_prof._torch.timeouts import shortest_timeout

        return shortest_timeout()

    def collective_counts(self) -> tuple[int, int]:
        """How many collectives this rank has run: in all, and with every other rank."""
        if not process_group():
            return 0, 0
        from dyn_prof._torch.timeouts import collective_counts

        return collective_counts()

    def process_groups(self, with_pending: bool) -> tuple[list[Any], list[bytes]]:
        """The groups that have other ranks, and the dumps of torch's Flight Recorder."""
        if not process_group():
            return [], []
        from dyn_prof._torch.groups import process_groups

        return process_groups(with_pending)

    def follow_modules(self, is_wanted: bool) -> None:
        """Starts or stops looking for a module to pause at."""
        if "torch" not in sys.modules:
            raise RuntimeError("the job has not imported torch")
        from dyn_prof._torch.pause import follow_modules

        follow_modules(is_wanted)

    def guard_updates(self, is_wanted: bool) -> None:
        """Starts or stops asking whether to skip each update of torch's optimizers."""
        if "torch" in sys.modules:
            from dyn_prof._torch.skip_update import hooks

            hooks.set_wanted(is_wanted)


def _new_watcher(observer: Observer) -> Any:
    if "torch" not in sys.modules:
        raise RuntimeError("the job had not imported torch")
    from dyn_prof._torch.watch.watcher import Watcher

    return Watcher(observer)


def _load(module: str, name: str) -> Backend:
    backend: Backend = getattr(importlib.import_module(module), name)
    return backend
