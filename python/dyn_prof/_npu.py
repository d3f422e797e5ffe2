"""The `torch_npu` backend. It follows that package's source, and has not run on a device."""

import importlib
import subprocess
import sys
from typing import Any

from dyn_prof._mirror import Mirror
from dyn_prof._native import Capture
from dyn_prof.backend import Probe

_OPTIONS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")
_ANALYSE = "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"


class NpuProbe(Probe):
    """Its own output is a directory for Ascend's tools, so that is attached to the trace."""

    name = "torch_npu"
    thread_bound = True

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        torch_npu: Any = importlib.import_module("torch_npu")
        self._api = torch_npu.profiler
        self._mirror = Mirror(torch_npu.npu.mstx)
        self._profile: Any = None

    def prepare(self) -> None:
        api, request = self._api, self._capture.request
        actions = api.ProfilerAction
        self._profile = api.profile(
            activities=self._activities(request["activities"] or ["CPU", "NPU"]),
            # The core keeps the real schedule, and the first `step` ends all of the warm-up.
            schedule=lambda calls: actions.RECORD if calls else actions.WARMUP,
            on_trace_ready=api.tensorboard_trace_handler(
                str(self._capture.attachments_dir()), analyse_flag=False
            ),
            experimental_config=self._experimental(request["experimental_config"]),
            **{option: request[option] for option in _OPTIONS},
        )
        self._profile.start()

    def start(self, step: int) -> None:
        self.step(step)

    def step(self, step: int) -> None:
        self._profile._set_step_num_offset_for_dynamic_prof(step - self._profile.step_num - 1)
        self._profile.step()
        self._mirror.begin_step(step)

    def stop(self) -> None:
        self._mirror.close()
        if self._profile is not None:
            self._profile.stop()

    def finish(self) -> None:
        directory = self._capture.attachments_dir()
        # Torch_npu prints its errors, and raises none.
        if not any(path.is_file() for path in directory.rglob("*")):
            raise RuntimeError("torch_npu wrote nothing; see its messages in the job's output")
        if self._capture.request["analyse"]:
            # Its analysis is Python, and would take the GIL from the job for minutes.
            command = [sys.executable, "-c", _ANALYSE, str(directory)]
            if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
                self._capture.warn("torch_npu's analysis failed; its raw data is attached")

    def _activities(self, names: list[str]) -> list[object]:
        known = [name for name in names if name in ("CPU", "NPU")]
        for absent in sorted(set(names) - set(known)):
            self._capture.warn(f"activities names {absent}, but this job uses no such device")
        return [getattr(self._api.ProfilerActivity, name) for name in known or ["CPU"]]

    def _experimental(self, given: dict[str, Any]) -> object:
        api = self._api
        # The file's default, which is not the constructor's.
        options = {"aic_metrics": "AiCoreNone"} | given
        for key, constants in (("profiler_level", "ProfilerLevel"), ("aic_metrics", "AiCMetrics")):
            if key in options:
                options[key] = getattr(getattr(api, constants), options[key])
        return api._ExperimentalConfig(**options)
