"""From a `dyno` request to the first recorded step, and what an idle daemon takes."""

import json
import os
import random
import re
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import dyn_prof
from measure import kibibytes, receipts_in, report, wait_for

STEP_S = 0.01
REQUESTS = 40


def gputrace(port: int, log_file: Path) -> None:
    config = f"ACTIVITIES_LOG_FILE={log_file}\nACTIVITIES_ITERATIONS=1"
    call = {"fn": "setKinetOnDemandRequest", "config": config, "pids": [os.getpid()]}
    body = json.dumps(call).encode()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(struct.pack("=i", len(body)) + body)
        with connection.makefile("rb") as reply:
            assert json.loads(reply.read()[4:])["commandStatus"] == "effective"


def latencies_ms(port: int, root: Path) -> list[float]:
    """Each time from before the connection is made until the recorded step's work begins."""
    began: list[float] = []
    done = threading.Event()

    def train() -> None:
        while not done.is_set():
            began.append(time.perf_counter())
            time.sleep(STEP_S)
            dyn_prof.step()

    dyn_prof.init(root / "prof", backend="native")
    job = threading.Thread(target=train, daemon=True)
    job.start()
    asked: list[float] = []
    for _ in range(REQUESTS):
        # Requests come at any point in a step.
        time.sleep(0.05 + random.random() * STEP_S)
        asked.append(time.perf_counter())
        gputrace(port, root / "trace.json")
        wait_for(lambda: len(receipts_in(root / "prof")) == len(asked), interval_s=0.05)
    done.set()
    job.join()
    dyn_prof.shutdown()
    steps = [receipt["first_step"] for receipt in receipts_in(root / "prof")]
    return [(began[step] - at) * 1e3 for step, at in zip(steps, asked, strict=True)]


def measure(daemon: "subprocess.Popen[str]", root: Path) -> None:
    assert daemon.stderr
    serving = re.search(r"RPC on [\d.]+:(\d+)", daemon.stderr.readline())
    assert serving

    def resident_mb() -> float:
        return kibibytes(f"/proc/{daemon.pid}/status", "VmRSS") * 1024 / 1e6

    at_start = resident_mb()
    times = latencies_ms(int(serving[1]), root)
    name = "dyno request to first recorded step, 10 ms steps"
    report(
        name, statistics.median(times), " ms", "<= 50", f"worst of {REQUESTS}: {max(times):.0f} ms"
    )
    detail = f"after those requests; {at_start:.1f} MB before them"
    report("idle daemon's resident memory", resident_mb(), " MB", "<= 20", detail)


def main() -> None:
    command = [str(Path(sys.executable).with_name("dyn-prof")), "daemon", "--port", "0"]
    with tempfile.TemporaryDirectory() as root:
        environment = os.environ | {"KINETO_IPC_SOCKET_DIR": root}
        with subprocess.Popen(
            command, env=environment, stderr=subprocess.PIPE, text=True
        ) as daemon:
            try:
                measure(daemon, Path(root))
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
