"""The two things that a capture asks of CUPTI itself, and not through Kineto."""

import torch

from dyn_prof._torch.profile import libtorch

# Each `CUpti_ActivityKind` that Kineto records: copies, memsets, driver and runtime calls, kernels,
# overhead, synchronization and external correlation.
_ACTIVITY_KINDS = (1, 2, 4, 5, 10, 17, 38, 39)
# Detaching crashed CUDA graphs before this release.
_SAFE_TO_DETACH = (12, 6)


def is_present() -> bool:
    return torch.version.cuda is not None and libtorch.symbol("cuptiActivityDisable") is not None


def stop_recording() -> None:
    """Keeps the next steps' kernels out of a trace that Kineto has yet to be told the end of."""
    disable = libtorch.symbol("cuptiActivityDisable")
    for kind in _ACTIVITY_KINDS:
        disable(kind)


def reason_to_stay_attached() -> str | None:
    if torch.version.cuda is None or libtorch.symbol("cuptiFinalize") is None:
        return "this torch does not link it"
    if tuple(map(int, torch.version.cuda.split(".")[:2])) < _SAFE_TO_DETACH:
        return f"to detach it can crash CUDA graphs on CUDA {torch.version.cuda}"
    return None


def detach() -> None:
    """The device must be idle. The next recording attaches it again.

    Kineto's own way, `TEARDOWN_CUPTI`, does this within whichever CUDA call comes next, on any
    thread. That can be in a graph's capture, or in the next recording.
    """
    if status := libtorch.symbol("cuptiFinalize")():
        raise RuntimeError(f"cuptiFinalize returned {status}")
