"""Torch_npu's analysis, which is Python and would take the GIL from the job for minutes."""

import os
import sys
from pathlib import Path

from dyn_prof import _native

# With any of these, the program would join the job.
_JOINING = ("DYN_PROF_DIR", "PROF_CONFIG_PATH", "MSMONITOR_USE_DAEMON", "KINETO_USE_DAEMON")
_PROGRAM = """
import os, sys
directory, sys.path[:] = sys.argv[1], sys.argv[2:]
log = os.open(os.path.join(directory, "analysis.log"), os.O_WRONLY | os.O_CREAT, 0o600)
os.dup2(log, 1), os.dup2(log, 2), os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.set_inheritable(1, True), os.set_inheritable(2, True)
os.closerange(3, os.sysconf("SC_OPEN_MAX"))
from torch_npu.profiler.profiler import analyse
analyse(directory)
"""


def analyse(directory: Path) -> bool:
    """Runs it in a process of its own, and says whether it succeeded."""
    arguments = [sys.executable, "-c", _PROGRAM, str(directory), *map(str, sys.path)]
    environment = [f"{key}={value}" for key, value in os.environ.items() if key not in _JOINING]
    if not _native.run_program(arguments, environment):
        return False
    # It prints its errors, and raises none.
    return b"[ERROR]" not in (directory / "analysis.log").read_bytes()
