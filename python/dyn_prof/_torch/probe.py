"""The `torch` backend: a request's options, and which thread does which part of the work."""

import contextlib
import json
import time
from typing import Any

import torch

from dyn_prof._mirror import Mirror
from dyn_prof._native import Capture
from dyn_prof._torch import devices
from dyn_prof._torch.export import export_in_background
from dyn_prof._torch.session import Session, stops_from_any_thread
from dyn_prof.backend import Probe

_OPTIONS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")


class TorchProbe(Probe):
    name = "torch"
    labels_steps = True
    # Measured: finalizing 35 MiB of recorded operators takes another 245 MiB.
    memory_factor = 8.0

    def __init__(self, capture: Capture) -> None:
        request = capture.request
        self._capture = capture
        self._options = {option: True for option in _OPTIONS if request[option]}
        self._plain = request["export"] == "plain" or not stops_from_any_thread()
        if self._plain and request["export"] != "plain":
            capture.warn(
                f"torch {torch.__version__} cannot finish a trace in the background, so the plain "
                "path held the job for all of it; a newer torch shortens the stall"
            )
        # A profiler of all threads records no allocations.
        self.thread_bound = self._plain or request["profile_memory"]
        self._device = devices.choose(request["activities"], capture.warn)
        self.expects_kernels = self._device is not None
        self._use_cpu = self._device is None or "CPU" in (request["activities"] or ["CPU"])
        # Steps are events of the host.
        self.labels_steps = self._use_cpu
        self._session: Session | None = None
        on_cuda = self._device is not None and self._device.kind == "cuda"
        self._mirror = Mirror(devices.Nvtx()) if on_cuda else None

    def prepare(self) -> None:
        # `trace_only` skips building Python's view of the events, which stacks are made from.
        trace_only = "with_stack" not in self._options
        config = {
            "profile_all_threads": not self.thread_bound,
            "trace_only": trace_only and not self._plain,
        }
        self._session = Session(self._device, self._use_cpu, config, self._options)
        self._session.prepare()

    def start(self, step: int) -> None:
        self._live_session().start()
        for key, value in self._header().items():
            torch.autograd._add_metadata_json(key, json.dumps(value))  # type: ignore[attr-defined]
        self.step(step)

    def step(self, step: int) -> None:
        self._live_session().label_step(step)
        if self._mirror:
            self._mirror.begin_step(step)

    def stop(self) -> None:
        if self._mirror:
            self._mirror.close()
        if self._session is None:
            return
        session = self._live_session()
        if not self.thread_bound:
            session.stop_collecting()
            return
        session.finalize()
        if self._plain and session.has_recorded:
            session.export(self._capture.trace_path())
            session.free()

    def finish(self) -> None:
        session = self._live_session()
        session.finalize()
        path = self._capture.trace_path()
        if not self._plain:
            export_in_background(self._capture, session.export, path)
        if not path.exists():
            raise OSError(f"torch wrote no trace to {path.parent}; set TMPDIR to a disk with room")

    def close(self) -> None:
        if self._session is not None:
            self._session.finalize()
            started = time.perf_counter()
            self._session.free()  # This holds the GIL.
            self._capture._add_stall(time.perf_counter() - started)

    def _live_session(self) -> Session:
        if self._session is None or self._session.yielded:
            raise RuntimeError("the script started its own torch.profiler, which comes first")
        return self._session

    def _header(self) -> dict[str, Any]:
        """What `torch.profiler.profile` puts at the top of a trace, for the tools that read it."""
        header: dict[str, Any] = dict.fromkeys(self._options, 1)
        with contextlib.suppress(Exception):
            # It makes no use of its `self`.
            groups = torch.profiler.profile._get_distributed_info(None)  # type: ignore[arg-type]
            if groups:
                header["distributedInfo"] = json.loads(json.dumps(groups, default=int))
        return header
