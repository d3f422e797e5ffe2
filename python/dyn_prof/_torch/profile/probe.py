"""The `torch` backend: a request's options, and which thread does which part of the work."""

import contextlib
import json
from typing import Any

import torch

from dyn_prof._mirror import Mirror
from dyn_prof._native import Capture, Libtorch
from dyn_prof._torch import scopes
from dyn_prof._torch.profile import cupti, devices, libtorch, user_profiler
from dyn_prof._torch.profile.session import Session, stops_from_any_thread
from dyn_prof._torch.scopes import in_backward
from dyn_prof.backend import Probe


class TorchProbe(Probe):
    name = "torch"
    _is_atomic = True

    def __init__(self, capture: Capture) -> None:
        request = capture.request
        self._capture = capture
        self._options = capture._profiler_options()
        self.memory_factor = _memory_factor(self._options)
        self._device = devices.choose(request["activities"], capture.warn)
        self.expects_kernels = self._device is not None and self._device.has_memory()
        # Steps are events of the host.
        self.labels_steps = self._device is None or "CPU" in (request["activities"] or ["CPU"])
        functions = None if request["export"] == "plain" else self._background_functions()
        self._is_plain = functions is None
        self._is_shared = self._can_be_taken_over = not self._is_plain
        self._session = Session(capture, self._device, self.labels_steps, self._options, functions)
        self.thread_bound = not self._session.of_all_threads
        on_cuda = self._device is not None and self._device.kind == "cuda"
        self._mirror = Mirror(devices.Nvtx()) if on_cuda else None

    def _background_functions(self) -> Libtorch | None:
        try:
            if self._device and not stops_from_any_thread() and not cupti.is_present():
                raise RuntimeError("it would go on recording this kind of device")
            return libtorch.functions()
        except RuntimeError as error:
            self._capture.warn(
                f"with torch {torch.__version__} a trace cannot be finished in the background, so "
                f"the plain path held the job for all of it: {error}"
            )
            return None

    def prepare(self) -> None:
        # A boundary there is deferred, but `start()` and `set_state()` act at once.
        if scopes.is_capturing_graph() or (self.thread_bound and in_backward()):
            raise RuntimeError("it cannot start within a backward pass or a CUDA graph's capture")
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
        self._session.stop()
        if self._device is None and (late := self._device_by_now()) and late.has_memory():
            self._capture.warn(
                f"it has no kernels, as it started before the job used {late.kind.upper()}; "
                "to see the first step's, call dyn_prof.init() once the model is on the device"
            )
        if self._is_plain and self._live_session().has_started:
            with contextlib.closing(self._session):
                self._session.save()
        self._live_session()

    def _device_by_now(self) -> devices.Device | None:
        return devices.choose(self._capture.request["activities"], lambda _: None)

    def finish(self) -> None:
        self._session.save()

    def close(self) -> None:
        self._session.close()
        request = self._capture.request
        if request["detach_cupti"] and self._device and self._device.kind == "cuda":
            reason = cupti.reason_to_stay_attached() or self._detach_cupti(self._device)
            if reason:
                self._capture.warn(f"CUPTI stays attached: {reason}")

    def _detach_cupti(self, device: devices.Device) -> str | None:
        """Does that between two steps, or says why not."""
        reason: str | None = "the job ended no step in time"

        def detach() -> None:
            nonlocal reason
            if Session.current or user_profiler.is_profiling():
                reason = "another profile had begun"
            elif scopes.is_capturing_graph() or in_backward():
                reason = "the step ended within a backward pass or a CUDA graph's capture"
            else:
                reason = "it could not be detached"
                device.synchronize()
                cupti.detach()
                reason = None

        self._capture._between_steps(detach)
        return reason

    def _live_session(self) -> Session:
        if self._session.yielded:
            raise RuntimeError("the script started its own torch.profiler, which comes first")
        return self._session

    def _header(self) -> dict[str, Any]:
        """What `torch.profiler.profile` puts at the top of a trace, for the tools that read it."""
        options = self._options | {"with_stack": self._capture.request["with_stack"]}
        header: dict[str, Any] = {option: 1 for option, is_on in options.items() if is_on}
        with contextlib.suppress(Exception):
            # It makes no use of its `self`.
            groups = torch.profiler.profile._get_distributed_info(None)  # type: ignore[arg-type]
            if groups:
                header["distributedInfo"] = json.loads(json.dumps(groups, default=int))
        return header


def _memory_factor(options: dict[str, bool]) -> float:
    """Measured: the peak is up to 8 times the recording, 10 with shapes and 15 with allocations."""
    if options["profile_memory"]:
        return 16.0
    return 11.0 if options["record_shapes"] or options["with_flops"] else 9.0
