"""Moves a process into a test host. Unlike `nsenter`, it suits one from the fork server."""

import ctypes
import os


def enter_namespaces():
    if not (pid := os.environ.get("NAMESPACES_OF")):
        return
    libc, workdir = ctypes.CDLL(None, use_errno=True), os.getcwd()
    for kind in ("user", "net", "uts", "mnt"):
        with open(f"/proc/{pid}/ns/{kind}") as file:
            assert libc.setns(file.fileno(), 0) == 0, os.strerror(ctypes.get_errno())
    os.chdir(workdir)
