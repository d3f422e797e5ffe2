from enum import Enum
from types import SimpleNamespace

from torch_npu import IS_OLD, calls, npu
from torch_npu.profiler._profiler_path_creator import ProfPathCreator
from torch_npu.profiler.analysis.prof_common_func._constant import say

ProfilerAction = Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE")
NONE, WARMUP, RECORD, RECORD_AND_SAVE = ProfilerAction
ProfilerActivity = SimpleNamespace(CPU="cpu", NPU="npu")
ProfilerLevel = SimpleNamespace(Level1="level 1")
AiCMetrics = SimpleNamespace(AiCoreNone="no metrics")
faults = []
"""A test puts here the name of a call that is to fail."""


def _ExperimentalConfig(profiler_level="level 0", aic_metrics="pipe", l2_cache=False):
    return profiler_level, aic_metrics, l2_cache


def tensorboard_trace_handler(dir_name, analyse_flag=True):
    ProfPathCreator()._dir_path = dir_name
    return lambda profile: None


class profile:
    def __init__(
        self,
        *,
        on_trace_ready,
        schedule=lambda step: RECORD,
        activities=(),
        experimental_config=None,
        **options,
    ):
        calls.append([activities, experimental_config, [it for it in options if options[it]]])
        self.schedule, self.step_num, self.current_action = schedule, 0, schedule(0)
        self._offset, self._marks_steps, self._range = 0, not IS_OLD, None

    if not IS_OLD:

        def _set_step_num_offset_for_dynamic_prof(self, offset):
            self._offset, self._marks_steps = offset, False

    def start(self):
        self._go(NONE, self.current_action)
        self._begin_step()

    def step(self):
        self._end_step()
        self.step_num += 1
        before, self.current_action = self.current_action, self.schedule(self.step_num)
        self._go(before, self.current_action)
        self._begin_step()

    def stop(self):
        self._end_step()
        self._go(self.current_action, None)

    def _begin_step(self):
        label = f"ProfilerStep#{self.step_num + self._offset}"
        if self.current_action in (RECORD, RECORD_AND_SAVE):
            calls.append(label)
        if self._marks_steps:
            self._range = npu.mstx.range_start(label, "the current stream")

    def _end_step(self):
        if self._marks_steps:
            npu.mstx.range_end(self._range)

    def _go(self, before, after):
        begins = before == NONE and after not in (NONE, None)
        ends = before != NONE and after in (NONE, None)
        if ends and (before, after) != (RECORD_AND_SAVE, NONE):
            say("WARNING", f"Incorrect schedule: {before} followed by {after}")
        try:
            if begins:
                ProfPathCreator().create_prof_dir()
                self._path = ProfPathCreator()._prof_path
                self._call("init")
            if before in (NONE, WARMUP) and after in (RECORD, RECORD_AND_SAVE):
                self._call("start")
            if ends:
                self._call("stop")
                (self._path / "profiler_info.json").write_text("{}")
                ProfPathCreator().is_prof_inited = False
        except OSError as error:
            say("ERROR", f"Call step failed. Exception: {error}")

    def _call(self, name):
        if name in faults:
            raise OSError(f"{name} broke")
        calls.append(name)
