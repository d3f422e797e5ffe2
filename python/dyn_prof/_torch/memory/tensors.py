"""Tells a capture of memory which module and pass are running, and what its tensors are for."""

import contextlib

import torch

from dyn_prof import _native
from dyn_prof._native import Capture, MemoryRecorder
from dyn_prof._torch.hooks import losses
from dyn_prof._torch.hooks.module_paths import ModulePaths
from dyn_prof._torch.memory import labels, reachable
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
        # That of the next autograd node, as each step began.
        self._node_numbers: list[int] = []
        self._shared = (0, 0)

    def start(self, recorder: MemoryRecorder) -> None:
        self._recorder = recorder
        if not recorder.sees_tensors:
            self._capture.warn("new CPU tensors are not seen: this torch has another allocator")
        self._labels = labels.Labels(recorder)
        self._follow_cuda()
        # This takes a pass over all of Python's objects.
        tensors = _native.instances_of(torch.Tensor)
        self._labels.add_all(tensors)
        with torch._C.DisableTorchFunction():
            self._shared = reachable.in_shared_memory(tensors)
        self._node_numbers.append(reachable.next_node_number())
        self._until_stopped.callback(self.remove)
        self.install()
        self._until_stopped.callback(self.end_step)

    def end_step(self) -> None:
        self.begin_step()
        self._follow_cuda()
        self._node_numbers.append(reachable.next_node_number())
        self._labels.add_models()

    def stop(self) -> None:
        self._until_stopped.close()

    def finish(self) -> None:
        if self._cuda:
            self._cuda.hand_over(self._recorder)

    def add_reachable(self) -> None:
        """Call it once the recorder has stopped, since the search allocates."""
        # The graphs of the last two steps may well be there still.
        old, self._node_numbers = self._node_numbers[:-2], []
        if len(old) < 2:
            return
        tensors = _native.instances_of(torch.Tensor)
        with torch._C.DisableTorchFunction():
            has_graph = reachable.leads_to_node(tensors, range(old[0], old[-1]))
            count, size = reachable.in_shared_memory(tensors)
        more = max(count - self._shared[0], 0), max(size - self._shared[1], 0)
        self._recorder.set_reachable(has_graph, more)

    def _follow_cuda(self) -> None:
        """A job may start CUDA after the capture has begun."""
        if self._cuda is None and torch.cuda.is_initialized():
            self._cuda = CudaHistory(self._capture)
            self._labels.gpu = self._cuda.index
            if self._node_numbers:
                self._capture.warn("CUDA started within the capture, and was followed from then on")
            try:
                self._until_stopped.enter_context(self._cuda.recording())
            except RuntimeError as error:
                if _native.is_from_signal_handler(error):
                    raise
                self._capture.warn(f"only the host's memory is seen: {error}")

    def _attach(self) -> None:
        super()._attach()
        losses.follow(
            _KEY, self.contained(self._begin_backward), self.contained(self._end_backward)
        )

    def _detach(self) -> None:
        losses.unfollow(_KEY)
        super()._detach()

    def _begin(self, description: str) -> str:
        self._follow_cuda()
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
