"""Faults to plant in a training job. Each is called in every step of its range, on its rank."""

import contextlib
import gc
import mmap
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dyn_prof
import torch
import torch.distributed as dist

CGROUPS = Path("/sys/fs/cgroup/cpu")
# What a fault keeps from one step to the next, or has prepared before the first.
held: dict[str, Any] = {}


def prepare(name: str, stack: contextlib.ExitStack) -> None:
    """Does what would otherwise be a second fault in the same step."""
    if name == "collect_garbage":
        held["heap"] = [[it] for it in range(4_000_000)]
    elif name == "recompile":
        held["compiled"] = torch.compile(_many_operators, backend="aot_eager", dynamic=False)
        held["compiled"](torch.ones(1))
    elif name == "read_cold_pages":
        with Path("cold.bin").open("w+b") as file:
            file.write(os.urandom(1 << 20) * 100)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            held["cold"] = stack.enter_context(mmap.mmap(file.fileno(), 0))
        held["cold"].madvise(mmap.MADV_RANDOM)
    elif name == "throttle":
        group = held["group"] = CGROUPS / f"dyn-prof-bench-{os.getpid()}"
        group.mkdir()
        stack.callback(group.rmdir)
        (group / "cgroup.procs").write_text(str(os.getpid()))
        stack.callback((CGROUPS / "cgroup.procs").write_text, str(os.getpid()))


def _many_operators(x: torch.Tensor) -> torch.Tensor:
    for _ in range(150):
        x = x.sin() + 1
    return x


def _spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def nap(_: int) -> None:
    time.sleep(1)


def tokenize(_: int) -> None:
    _spin(0.8)


def collect_garbage(_: int) -> None:
    gc.collect()


def recompile(age: int) -> None:
    held["compiled"](torch.ones(2 + age))


def save_checkpoint(_: int) -> None:
    with Path("checkpoint.pt").open("wb") as file:
        torch.save([torch.zeros(25 << 20)] + [torch.zeros(9) for _ in range(2000)], file)
        os.fsync(file.fileno())


def download(_: int) -> None:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        threading.Timer(1, theirs.send, [b"\n"]).start()
        ours.recv(1)


def take_lock(_: int) -> None:
    lock = threading.Lock()
    lock.acquire()
    threading.Timer(1, lock.release).start()
    lock.acquire()


def run_tool(_: int) -> None:
    subprocess.run(["sleep", "1"], check=True)


def read_cold_pages(_: int) -> None:
    sum(held["cold"][:: mmap.PAGESIZE])


def get_stopped(_: int) -> None:
    pid = os.getpid()
    subprocess.run(["sh", "-c", f"kill -STOP {pid}; sleep 1; kill -CONT {pid}"], check=True)


def share_core(_: int) -> None:
    """Five other processes take the core of this thread, whose work is then as little as ever."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    loop = ["timeout", "1.5", "sh", "-c", "while :; do :; done"]
    held["others"] = [subprocess.Popen(loop) for _ in range(5)]
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    _spin(0.01)
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    os.sched_setaffinity(0, cores)


def evaluate(_: int) -> None:
    with torch.no_grad():
        for _ in range(25):
            torch.ones(1000, 1000) @ torch.ones(1000, 1000)


def exchange(_: int) -> None:
    for _ in range(12):
        dist.all_reduce(held.setdefault("large", torch.empty(25 << 20)))


def take_dump(_: int) -> None:
    Path("dump.json").write_text('{"task": "dump", "active": 30, "dump": {"level": "mix"}}')
    dyn_prof.start("dump.json")


def lag(_: int) -> None:
    time.sleep(0.03)


def augment(_: int) -> None:
    _spin(0.03)


def scan_list(age: int) -> None:
    _spin(age * 0.0002)


def throttle(age: int) -> None:
    if age == 0:
        (held["group"] / "cpu.cfs_quota_us").write_text("20000")


def hog_gil(age: int) -> None:
    if age == 0:
        threading.Thread(target=_spin, args=[1e9], daemon=True).start()


def diverge(_: int) -> None:
    held["loss"] = float("nan")


def slow_backward(_: int) -> None:
    held["backward_s"] = 1


def stall_loader(_: int) -> None:
    held["sample_s"] = 1


def slow_loader(_: int) -> None:
    held["sample_s"] = 0.04


def named(name: str) -> Callable[[int], None]:
    fault: Callable[[int], None] = getattr(sys.modules[__name__], name)
    return fault
