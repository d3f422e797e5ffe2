"""One use of torch_npu's profiler, of which a process has one to share with the script."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dyn_prof._start_hook import StartHook
from dyn_prof._torch.profile.user_profiler import ENTRY_POINTS, is_profiling

_PATHS = "torch_npu.profiler._profiler_path_creator"
_MESSAGES = "torch_npu.profiler.analysis.prof_common_func._constant"


class Session:
    """The core keeps the schedule, so torch_npu's is told each next action."""

    def __init__(self, api: Any, warn: Callable[[str], None]) -> None:
        self._api, self._warn = api, warn
        self._actions = api.ProfilerAction
        self._action = self._actions.WARMUP
        # One for the process: where the next trace goes, and whether one is under way.
        self._paths: Any = importlib.import_module(_PATHS).ProfPathCreator()
        self._scripts_last_trace = None
        self._profile: Any = None
        # It keeps its state where torch's own profiler does, so that one conflicts too.
        self._start_hook = StartHook([(self._paths, "create_prof_dir"), *ENTRY_POINTS], self._yield)
        self.yielded = False
        """Whether the script took the profiler before recording was over."""

    def prepare(self, directory: Path, **options: object) -> None:
        if self._paths.is_prof_inited or is_profiling():
            raise RuntimeError("the script is running its own profiler, which comes first")
        self._scripts_last_trace = self._paths._prof_path
        with self._catching_messages(), self._keeping_scripts_settings():
            self._profile = self._api.profile(
                schedule=lambda _: self._action,
                on_trace_ready=self._api.tensorboard_trace_handler(
                    str(directory), analyse_flag=False
                ),
                **options,
            )
            # Where it exists, this keeps torch_npu from opening a range of its own for each step.
            if hasattr(self._profile, "_set_step_num_offset_for_dynamic_prof"):
                self._profile._set_step_num_offset_for_dynamic_prof(0)
            self._profile.start()
        self._start_hook.install()

    def record(self, step: int) -> None:
        # It counts one on, and labels the step with that.
        self._profile.step_num = step - 1
        with self._catching_messages():
            self._advance(self._actions.RECORD)

    def stop(self) -> None:
        self._start_hook.remove()
        if self._profile is None:
            return
        with self._catching_messages():
            try:
                # Any ending but that of a whole schedule is taken for a mistake.
                if self._action == self._actions.WARMUP:
                    self._advance(self._actions.RECORD)
                self._profile.current_action = self._actions.RECORD_AND_SAVE
                self._advance(self._actions.NONE)
                self._profile.stop()
            finally:
                self._profile = None
                # It clears this last, so after an error no later capture could start.
                self._paths.is_prof_inited = False
                # A profiler of the script's may yet delete what this names.
                self._paths._prof_path = self._scripts_last_trace

    def _advance(self, action: object) -> None:
        self._action = action
        self._profile.step()

    def _yield(self) -> None:
        self.yielded = True
        self.stop()

    @contextlib.contextmanager
    def _keeping_scripts_settings(self) -> Iterator[None]:
        """Making a trace handler sets these for every profiler in the process."""
        names = ("_dir_path", "_worker_name", "_export_only_mode")
        settings = {name: value for name, value in vars(self._paths).items() if name in names}
        try:
            yield
        finally:
            vars(self._paths).update(settings)

    @contextlib.contextmanager
    def _catching_messages(self) -> Iterator[None]:
        """Torch_npu raises no errors. It prints them, on a stream that may be full or broken."""
        lines: list[str] = []
        module = vars(importlib.import_module(_MESSAGES))
        module["print"] = lambda line, **_: lines.append(line)
        try:
            yield
        finally:
            del module["print"]
        for line in lines:
            text = f"torch_npu: {line.partition('profiler.py: ')[2] or line}"
            if "[ERROR]" in line:
                raise RuntimeError(text)
            if "[WARNING]" in line:
                self._warn(text)
