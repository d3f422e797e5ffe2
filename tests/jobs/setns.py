"""Moves a process into a test host. Unlike `nsenter`, it suits one from the fork server."""

import ctypes
import os
from pathlib import Path


def enter_namespaces():
    if not (pid := os.environ.get("NAMESPACES_OF")):
        return
    libc, workdir = ctypes.CDLL(None, use_errno=True), Path.cwd()
    for kind in ("user", "net", "uts", "mnt"):
        with Path(f"/proc/{pid}/ns/{kind}").open() as file:
            assert libc.setns(file.fileno(), 0) == 0, os.strerror(ctypes.get_errno())
    os.chdir(workdir)
