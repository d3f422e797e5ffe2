"""Tells a capture of memory which module and pass are running, and what its tensors are for."""

import contextlib

import torch

from dyn_prof._native import Capture, MemoryRecorder
from dyn_prof._torch.hooks import losses
from dyn_prof._torch.hooks.module_paths import ModulePaths
from dyn_prof._torch.memory import labels
from dyn_prof._torch.memory.cuda import CudaHistory

_KEY = "dyn_prof.memory"


class Tensors(ModulePaths[str]):
    _recorder: MemoryRecorder
    _labels: labels.Labels

    def __init__(self, capture: Capture) -> None:
        super().__init__(_KEY, capture._fail)
        self._capture = capture
        self._cuda: CudaHistory | None = None
        self._until_stopped = contextlib.ExitStack()

    def start(self, recorder: MemoryRecorder) -> None:
        self._recorder = recorder
        if not recorder.sees_tensors:
            self._capture.warn("new CPU tensors are not seen: this torch has another allocator")
        if torch.cuda.is_initialized():
            self._cuda = CudaHistory(self._capture)
            self._until_stopped.enter_context(self._cuda.recording())
        self._labels = labels.Labels(recorder, self._cuda.index if self._cuda else None)
        self._labels.add_all()
        self._until_stopped.callback(self.remove)
        self.install()
        self._until_stopped.callback(self.end_step)

    def end_step(self) -> None:
        self.begin_step()
        self._labels.add_models()

    def stop(self) -> None:
        self._until_stopped.close()

    def finish(self) -> None:
        if self._cuda:
            self._cuda.hand_over(self._recorder)

    def _attach(self) -> None:
        super()._attach()
        losses.follow(
            _KEY, self.contained(self._begin_backward), self.contained(self._end_backward)
        )

    def _detach(self) -> None:
        losses.unfollow(_KEY)
        super()._detach()

    def _begin(self, description: str) -> str:
        self._recorder.set_module(description)
        return description

    def _resume(self, caller: str | None) -> None:
        self._recorder.set_module(caller)

    def _begin_backward(self, _losses: object) -> None:
        self._recorder.set_backward(True)

    def _end_backward(self) -> None:
        self._recorder.set_backward(False)
        # By the end of the step, `zero_grad` may have dropped the gradients.
        self._labels.add_models()
