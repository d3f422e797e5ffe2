"""Stands in for torch_npu, which needs a device. It notes each call, and checks its keywords."""

from enum import Enum
from pathlib import Path
from types import SimpleNamespace

calls = []
ProfilerAction = Enum("ProfilerAction", "WARMUP RECORD")


def _ExperimentalConfig(*, profiler_level="level 0", aic_metrics="pipe", l2_cache=False):
    return profiler_level, aic_metrics, l2_cache


class profile:
    def __init__(self, *, activities, schedule, on_trace_ready, experimental_config, **options):
        calls.append([activities, experimental_config, [it for it in options if options[it]]])
        self.schedule, self.directory = schedule, on_trace_ready
        self.step_num = self.offset = 0

    def _set_step_num_offset_for_dynamic_prof(self, offset):
        self.offset = offset

    def start(self):
        calls.append(self.schedule(0).name)

    def step(self):
        self.step_num += 1
        calls.append(f"{self.schedule(self.step_num).name} {self.step_num + self.offset}")

    def stop(self):
        (self.directory / "host_ascend_pt").mkdir()
        (self.directory / "host_ascend_pt" / "profiler_info.json").write_text("{}")


def _range_start(message, stream, domain):
    calls.append(f"begin {message}, {stream}, {domain}")
    return message


profiler = SimpleNamespace(
    profile=profile,
    tensorboard_trace_handler=lambda dir_name, analyse_flag: Path(dir_name),
    _ExperimentalConfig=_ExperimentalConfig,
    ProfilerAction=ProfilerAction,
    ProfilerActivity=SimpleNamespace(CPU="cpu", NPU="npu"),
    ProfilerLevel=SimpleNamespace(Level1="level 1"),
    AiCMetrics=SimpleNamespace(AiCoreNone="no metrics"),
)
npu = SimpleNamespace(
    mstx=SimpleNamespace(
        mark=lambda message, stream, domain: calls.append(f"mark {message}"),
        range_start=_range_start,
        range_end=lambda range_id, domain: calls.append(f"end {range_id}, {domain}"),
    )
)
