"""Starts Python processes that have torch imported, which takes seconds when each does it.

They are whole processes with an ordinary exit, and children of the test's own. Run as a script,
this is the server that forks them.
"""

import ctypes
import functools
import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

_JOINS_A_JOB = ("DYN_PROF_DIR", "DYN_PROF_STEP_ON", "PROF_CONFIG_PATH", "MSMONITOR")
# These are read as Python starts, or as torch is loaded.
_READ_EARLY = ("LD_", "PYTHON", "OMP_", "TORCH", "KINETO", "CUDA", "TEARDOWN", *_JOINS_A_JOB)
_SET_CHILD_SUBREAPER = 36
# Taken now, or the server would keep what the first test to need it had set.
_ENVIRONMENT = {name: it for name, it in os.environ.items() if not name.startswith(_JOINS_A_JOB)}


def can_start(arguments, env):
    """Whether the program would import torch before anything that a test could tell."""
    python, *rest = [str(it) for it in arguments if it != "-u"]
    if python != sys.executable or any(it.startswith(_READ_EARLY) for it in env):
        return False
    if rest[0].startswith("-"):
        return rest[:2] == ["-m", "torch.distributed.run"]
    source = Path(rest[0]).read_text()
    opening = re.split(r"\bdyn_prof\.\w+\(", source)[0]
    imports_torch = re.search(r"^(import|from) (\w+, )*torch\b", opening, re.MULTILINE)
    return bool(imports_torch or "--torch" in rest) and "sys.modules" not in source


def start(arguments, cwd, env, streams):
    """Returns the pid of a process in a session of its own, with those three descriptors."""
    _, server = _server()
    request = [[it for it in arguments[1:] if it != "-u"], str(cwd), env]
    # Its parent exits at once, and this process adopts it.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        socket.send_fds(server, [json.dumps(request, default=str).encode()], streams)
        # It sends its pid once it has its session, and the server a 0 once the parent is gone.
        return int(server.recv(32)) + int(server.recv(32))
    finally:
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def stop():
    if _server.cache_info().currsize:
        process, server = _server()
        server.close()
        process.wait()


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = _ENVIRONMENT | {"OMP_NUM_THREADS": "1"}
    with theirs:
        return subprocess.Popen([sys.executable, "-u", __file__], stdin=theirs, env=env), ours


def _serve():
    """Returns only in a new process, with its request."""
    import torch._dynamo  # Every optimizer imports it.

    torch.default_generator.manual_seed(0)

    with socket.socket(fileno=os.dup(0)) as client:
        while (received := socket.recv_fds(client, 1 << 20, 3))[0]:
            request, streams, *_ = received
            if not (parent := os.fork()):
                if os.fork():
                    os._exit(0)
                os.setsid()
                client.send(str(os.getpid()).encode())
                return json.loads(request), streams
            os.waitpid(parent, 0)
            for stream in streams:
                os.close(stream)
            client.send(b"0")
    os._exit(0)


def _become(arguments, cwd, env, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:1] = [str(Path(arguments[0]).parent), env["PYTHONPATH"]]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    request, streams = _serve()
    _become(*request, streams)
