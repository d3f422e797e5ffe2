"""Importing this gives a job two CUDA devices, as far as the recorder can tell. It uses the second.

With the `nvml_env` fixture's environment, it also has `gpu/nvml.c`.
"""

import ctypes
import os
from types import SimpleNamespace

import torch
from dyn_prof._torch import host_copies, tensors

nvml = ctypes.CDLL(os.environ["FAKE_NVML"]) if "FAKE_NVML" in os.environ else None
state = SimpleNamespace(allocated=3 << 20, retries=5, uuid="1", is_capturing=False, is_busy=False)
"""While it `is_busy`, no event has happened."""


def variable(name):
    return ctypes.c_int.in_dll(nvml, f"fake_{name}")


class OnDevice(torch.Tensor):
    """Being a subclass, it misses the fast path of tensors on the host."""


def to_device(tensor):
    return tensor.as_subclass(OnDevice)


def _stats(index):
    allocated, reserved = (state.allocated, 8 << 20) if index == 1 else (0, 0)
    return {
        "allocated_bytes": {"all": {"current": allocated}},
        "reserved_bytes": {"all": {"current": reserved}},
        "num_alloc_retries": state.retries,
    }


def _has_happened():
    if state.is_capturing:
        os._exit(3)  # It would have voided the graph.
    return not state.is_busy


def _unpinned(*sizes, pin_memory=False, **options):
    return _empty(*sizes, **options)


_empty, torch.empty = torch.empty, _unpinned
_event = SimpleNamespace(query=_has_happened)
tensors._is_on_host = lambda _: False
host_copies._KINDS = ("cpu",)
torch.cpu.current_stream = lambda _: SimpleNamespace(record_event=lambda: _event)
torch.cuda.is_initialized = lambda: True
torch.cuda.is_current_stream_capturing = lambda: state.is_capturing
torch.cuda.current_device = lambda: 0
observers = []
torch._C._cuda_attach_out_of_memory_observer = observers.append
torch.cuda.device_count = lambda: 2
torch.cuda.memory_stats_as_nested_dict = _stats
torch.cuda.get_device_properties = lambda index: SimpleNamespace(
    uuid=state.uuid if index else "0", total_memory=1 << 30
)
