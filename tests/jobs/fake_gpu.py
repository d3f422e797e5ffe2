"""Importing this gives a job a CUDA device, as far as profiling can tell. Tensors stay on the CPU.

Start the job with the `gpu_env` fixture's environment, which preloads `gpu/cupti.c`.
"""

import contextlib
import ctypes
import os

import torch

# The job's children have no use for it.
_cupti = ctypes.CDLL(os.environ.pop("LD_PRELOAD"))
_cupti.fake_launch.restype = _cupti.fake_is_attached.restype = ctypes.c_bool
_cupti.fake_end_capture.restype = ctypes.c_char_p
# A kernel's record points to its name.
_names = {}
_capturing = None

is_attached = _cupti.fake_is_attached
"""Whether CUPTI was subscribed to, or told to record, since it was last finalized."""
times_finalized = _cupti.fake_finalizations
times_synchronized = _cupti.fake_synchronizations


def launch(name="kernel"):
    """Launches a kernel from the innermost open operator, and returns whether it was recorded.

    As in any call of the CUDA runtime, a teardown that Kineto has pending happens here.
    """
    if _capturing is not None:
        _capturing.kernels.append(name)
    return _cupti.fake_launch(_names.setdefault(name, name.encode()))


class CUDAGraph:
    """As in CUDA's `global` mode, what any thread does can void the capture."""

    def __init__(self):
        self.kernels = []
        self.voided_by = None

    def capture_begin(self, pool=None, capture_error_mode="global"):
        global _capturing
        _capturing = self
        _cupti.fake_begin_capture()

    def capture_end(self):
        global _capturing
        _capturing = None
        if cause := _cupti.fake_end_capture():
            self.voided_by = cause.decode()
            raise RuntimeError(f"CUDA error: {self.voided_by} voided the graph's capture")

    def replay(self):
        for name in self.kernels:
            launch(name)


@contextlib.contextmanager
def graph(cuda_graph, pool=None, stream=None, capture_error_mode="global"):
    torch.cuda.synchronize()
    cuda_graph.capture_begin(pool, capture_error_mode)
    try:
        yield
    finally:
        cuda_graph.capture_end()


def synchronize(device=None):
    _cupti.cudaDeviceSynchronize()


def is_current_stream_capturing():
    return _capturing is not None


for _module in (torch.cuda, torch.cuda.graphs):
    _module.CUDAGraph, _module.graph = CUDAGraph, graph
    _module.is_current_stream_capturing = is_current_stream_capturing
torch.cuda.synchronize = synchronize
torch.cuda.is_available = torch.cuda.is_initialized = lambda: True
torch.cuda.current_device = lambda: 0
torch.cuda.device_count = lambda: 1
torch.cuda.memory_reserved = lambda index: 2 << 20
torch.cuda.device = lambda index: contextlib.nullcontext()
torch._C._cuda_attach_out_of_memory_observer = lambda observer: None
