"""The task `memory`. Python's objects and NumPy's arrays are seen in a job without torch too."""

import sys
from typing import TYPE_CHECKING

from dyn_prof._native import Capture, MemoryRecorder
from dyn_prof.backend import Probe

if TYPE_CHECKING:
    from dyn_prof._torch.memory.tensors import Tensors


class MemoryProbe(Probe):
    name = "torch"
    _is_atomic = True

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._recorder: MemoryRecorder | None = None
        self._tensors: Tensors | None = None
        if "torch" in sys.modules:
            from dyn_prof._torch.memory import tensors

            self._tensors = tensors.Tensors(capture)
        else:
            self.name = "python"

    def start(self, step: int) -> None:
        self._recorder = MemoryRecorder(self._capture)
        if self._tensors:
            self._tensors.start(self._recorder)
        self._recorder.begin_step(step)

    def step(self, step: int) -> None:
        if self._tensors:
            self._tensors.end_step()
        if self._recorder:
            self._recorder.begin_step(step)

    def stop(self) -> None:
        try:
            if self._tensors:
                self._tensors.stop()
        finally:
            if self._recorder:
                self._recorder.stop()
        if self._tensors and self._recorder:
            self._tensors.add_reachable()

    def finish(self) -> None:
        if self._tensors:
            self._tensors.finish()
        if self._recorder:
            self._recorder.deliver()

    def close(self) -> None:
        self.stop()
