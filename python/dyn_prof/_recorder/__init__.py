"""What only the job's frameworks can tell the recorder.

The job's own thread reports as a step ends: about once a second, and after each unusual step.
Nothing here imports a framework, starts a device or waits for one.
"""

import threading
from collections.abc import Callable

from dyn_prof import _handles, _native
from dyn_prof._faults import Unseen
from dyn_prof._recorder import compilations, devices, numbers, shortages

# Each by what it tells of.
_sources: dict[str, Callable[[], None]] = {}
_reporting = threading.Lock()


def begin() -> None:
    """The process has joined a job."""
    global _sources, _reporting
    numbers.begin()
    _reporting = threading.Lock()
    _sources = {
        "torch's compilations": compilations.Dynamo().report,
        "JAX's compilations": compilations.Jax().report,
        "the device's memory": devices.TorchDevice().report,
        "the memory of JAX's device": devices.report_jax,
        "allocations that fail": shortages.follow,
        "waits for collectives": _handles.follow,
        "numbers from a device": numbers.add_ready,
    }
    report()


def report() -> None:
    # Another thread may be at it, or this one, in a signal handler.
    if not _native.is_recording() or _reporting.locked() or devices.is_capturing():
        return
    with _reporting:
        for what, source in _sources.items():
            with Unseen(what):
                source()


def end() -> None:
    """The process is about to leave its job."""
    if _native.is_recording():
        report()
        numbers.end()
