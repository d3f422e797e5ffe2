"""Look inside a running training job without restarting it.

::

    dyn_prof.init("run/prof")
    for batch in loader:
        train(batch)
        dyn_prof.step()

While it runs, save ``run/prof/profiler_config.json`` or type ``dyn-prof profile``. Nothing here
raises into the job: what goes wrong is logged, and the job goes on.
"""

import sys as _sys

from dyn_prof import _exiting, mstx  # noqa: F401 (it must be imported on the main thread)
from dyn_prof._blocks import Recording, crosscheck, dump
from dyn_prof._calls import Status, init, log, set_state, shutdown, start, status
from dyn_prof._models import register
from dyn_prof._native import VERSION as __version__
from dyn_prof._native import Capture, step
from dyn_prof._open import open as open  # Not in `__all__`, where it would hide the builtin.
from dyn_prof._stats import TensorStats, tensor_stats
from dyn_prof._watchpoints import hits, unwatch, watch
from dyn_prof.backend import Backend, Probe

__all__ = [
    "Backend",
    "Capture",
    "Probe",
    "Recording",
    "Status",
    "TensorStats",
    "__version__",
    "crosscheck",
    "dump",
    "hits",
    "init",
    "log",
    "mstx",
    "register",
    "set_state",
    "shutdown",
    "start",
    "status",
    "step",
    "tensor_stats",
    "unwatch",
    "watch",
]

if "_dyn_prof_start" in _sys.modules:
    # The environment names a job, which the script's own `step()` joins if nothing else has.
    from dyn_prof import _auto

    _auto.begin()
