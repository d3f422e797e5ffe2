"""A request's options, in the terms of torch_npu."""

import importlib
import inspect
from typing import Any

from dyn_prof._mirror import Markers, Mirror
from dyn_prof._native import Capture
from dyn_prof._npu.analysis import analyse
from dyn_prof._npu.session import Session
from dyn_prof.backend import Probe

# Not `with_stack` or `with_modules`: each starts a Python tracer, whose cost has no bound.
_OPTIONS = ("record_shapes", "profile_memory", "with_flops")


class NpuProbe(Probe):
    """Its own output is a directory for Ascend's tools, so that is attached to the trace."""

    name = "torch_npu"
    thread_bound = True

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        torch_npu: Any = importlib.import_module("torch_npu")
        self._api = torch_npu.profiler
        self._mirror = Mirror(_with_domains(torch_npu.npu.mstx))
        self._session = Session(self._api, capture.warn)
        if capture.request["with_modules"]:
            capture.warn("the torch_npu backend ignores with_modules; ask for with_stack instead")

    def prepare(self) -> None:
        request = self._capture.request
        self._session.prepare(
            self._capture.attachments_dir(),
            activities=self._activities(request["activities"] or ["CPU", "NPU"]),
            experimental_config=self._experimental(request["experimental_config"]),
            **{option: request[option] for option in _OPTIONS},
        )

    def start(self, step: int) -> None:
        self.step(step)

    def step(self, step: int) -> None:
        self._check_not_yielded()
        self._session.record(step)
        self._mirror.begin_step(step)

    def stop(self) -> None:
        self._mirror.close()
        self._check_not_yielded()
        self._session.stop()

    def finish(self) -> None:
        directory = self._capture.attachments_dir()
        if not any(path.is_file() for path in directory.rglob("*")):
            raise RuntimeError("torch_npu wrote nothing; see Ascend's log")
        if self._capture.request["analyse"] and not analyse(directory):
            self._capture.warn("torch_npu's analysis failed; its log and the raw data are attached")

    def _check_not_yielded(self) -> None:
        if self._session.yielded:
            raise RuntimeError("the script started its own profiler, which comes first")

    def _activities(self, names: list[str]) -> list[object]:
        known = [name for name in names if name in ("CPU", "NPU")]
        for absent in sorted(set(names) - set(known)):
            self._capture.warn(f"activities names {absent}, but this job uses no such device")
        return [getattr(self._api.ProfilerActivity, name) for name in known or ["CPU"]]

    def _experimental(self, given: dict[str, Any]) -> object:
        api = self._api
        # The file's default, which is not the constructor's.
        options = {"aic_metrics": "AiCoreNone"} | given
        offered = inspect.signature(api._ExperimentalConfig).parameters
        for key in sorted(options.keys() - offered.keys()):
            self._capture.warn(f"this release of torch_npu has no experimental_config.{key}")
            del options[key]
        for key, constants in (("profiler_level", "ProfilerLevel"), ("aic_metrics", "AiCMetrics")):
            if key in options:
                options[key] = getattr(getattr(api, constants), options[key])
        return api._ExperimentalConfig(**options)


def _with_domains(mstx: Markers) -> Markers:
    return mstx if "domain" in inspect.signature(mstx.range_start).parameters else _OldMstx(mstx)


class _OldMstx:
    """Up to release 7.0, markers have no domain, and a mark has no stream."""

    def __init__(self, mstx: Any) -> None:
        self._mstx = mstx

    def mark(self, message: str, stream: object, domain: str) -> None:
        self._mstx.mark(message)

    def range_start(self, message: str, stream: object, domain: str) -> int:
        return int(self._mstx.range_start(message, stream))

    def range_end(self, range_id: int, domain: str) -> None:
        self._mstx.range_end(range_id)
