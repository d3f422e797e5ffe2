"""How soon a request reaches many hosts through one real store, and what that costs the store.

Each simulated host is a process with a control directory, a segment and a connection of its own.
"""

import contextlib
import multiprocessing
import os
import socket
import struct
import tempfile
import time
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import dyn_prof
import torch.distributed as dist
from measure import report, wait_for
from torch.testing._internal.distributed import fake_pg  # noqa: F401

FORK = multiprocessing.get_context("fork")
STEP_S = 0.1
WINDOW_S = 6.0
# `struct tcp_info`, as far as `tcpi_bytes_acked`.
BYTES_ACKED = struct.Struct("120xQ")


def bytes_sent_to(port: int) -> int:
    """By the kernel's count, over all of this process's connections to `port`."""
    total = 0
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.readlink().name.startswith("socket:"):
                with socket.socket(fileno=os.dup(int(link.name))) as peer:
                    if peer.getpeername()[1:2] == (port,):
                        info = peer.getsockopt(socket.SOL_TCP, socket.TCP_INFO, BYTES_ACKED.size)
                        total += BYTES_ACKED.unpack(info)[0]
    return total


def serve(port: Any, done: Event) -> None:
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)  # type: ignore[attr-defined]
    port.value = store.port
    done.wait()


def host(rank: int, size: int, port: int, root: Path, counts: Any, heard: Any, done: Event) -> None:
    store = dist.TCPStore("127.0.0.1", port)  # type: ignore[attr-defined]
    dist.init_process_group("fake", store=store, rank=rank, world_size=size)
    # The clock stands in for the collectives that keep real hosts in step.
    step = int(time.monotonic() / STEP_S)
    dyn_prof.set_state({"cur_step": step})
    dyn_prof.init(root / str(rank), backend="native")
    while not done.is_set():
        time.sleep(max((step + 1) * STEP_S - time.monotonic(), 0))
        step += 1
        dyn_prof.step()
        # Seldom, since it costs more than all else that a host does, and the hosts share two cores.
        if (step + rank) % 10 == 0:
            counts[rank] = bytes_sent_to(port)
        if not heard[rank] and dyn_prof.status()["status"] != "IDLE":
            heard[rank] = time.monotonic()
    dyn_prof.shutdown()


def trial(size: int, root: Path) -> tuple[float, float]:
    """Seconds until the last host has a request, and bytes sent per host and second."""
    port, hosts_done, store_done = FORK.RawValue("i"), FORK.Event(), FORK.Event()
    counts, heard = FORK.RawArray("q", size), FORK.RawArray("d", size)
    server = FORK.Process(target=serve, args=(port, store_done))
    server.start()
    wait_for(lambda: port.value)
    shared = (size, port.value, root, counts, heard, hosts_done)
    hosts = [FORK.Process(target=host, args=(rank, *shared)) for rank in range(size)]
    for process in hosts:
        process.start()
    try:
        wait_for(lambda: min(counts) > 1500, 0.1)
        before, saved = sum(counts), time.monotonic()
        (root / "0" / "profiler_config.json").write_text('{"start_step": -1, "active": 3}')
        time.sleep(WINDOW_S)
        traffic = (sum(counts) - before) / size / (time.monotonic() - saved)
        wait_for(lambda: len(list(root.glob("*/captures/*/*.receipt.json"))) == size, 0.5)
        return max(heard) - saved, traffic
    finally:
        hosts_done.set()
        for process in hosts:
            process.join()
        store_done.set()


def main(root: Path) -> None:
    _, few = trial(16, root / "few")
    seconds, many = trial(128, root / "many")
    report("save to the last of 128 hosts", seconds, " s", "<= 1")
    detail = f"{many:.1f} / {few:.1f} bytes a second, over a capture"
    report("store traffic per host, 128 hosts / 16", many / few, "x", "<= 1", detail)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
