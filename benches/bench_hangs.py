"""How often `explain` is right about a hang or a death, once every process has had SIGKILL.

`SCORE=sleeps,raises` chooses faults, and `KEEP=DIR` keeps their directories.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from measure import report, wait_for

BIN = Path(sys.executable).parent
SCRIPT = Path(__file__).absolute().with_name("stuck_job.py")
# A host with a name and shared memory of its own. Its directory is its own too.
HOST = 'hostname "$0" && mount -t tmpfs none /dev/shm && exec "$@"'
HANG_S, DEATH_S = 13, 4


@dataclass
class Fault:
    name: str
    rank: int
    kind: str
    ranks: int = 2
    launch: str = "plain"
    """Or "torchrun", or "hosts"."""


FAULTS = [
    Fault("sleeps", 1, "hang"),
    Fault("sleeps", 2, "hang", 3, "hosts"),
    Fault("spins", 0, "hang", launch="torchrun"),
    Fault("deadlocks", 3, "hang", 4, "torchrun"),
    Fault("worker_reads", 1, "hang"),
    Fault("sleeps_in_fsdp", 0, "hang"),
    Fault("extra_barrier", 0, "hang"),
    Fault("other_group", 2, "hang", 3),
    Fault("chain", 2, "hang", 3),
    Fault("times_out", 1, "hang", launch="torchrun"),
    Fault("is_stopped", 1, "hang"),
    Fault("is_stopped", 0, "hang", launch="hosts"),
    Fault("before_the_group", 1, "hang", launch="torchrun"),
    Fault("while_loading", 0, "hang"),
    Fault("in_exit_handler", 1, "hang"),
    Fault("raises", 2, "death", 3, "torchrun"),
    Fault("raises", 0, "death", launch="hosts"),
    Fault("crashes", 1, "death", launch="torchrun"),
    Fault("is_killed", 1, "death", 3, "torchrun"),
    Fault("leaves_early", 0, "death"),
]


def commands(fault: Fault) -> list[list[str]]:
    script = [str(SCRIPT), fault.name, str(fault.rank)]

    def run(control: str, *program: str) -> list[str]:
        return [str(BIN / "dyn-prof"), "run", "--dir", control, "--", sys.executable, *program]

    if fault.launch == "torchrun":
        launcher = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            f"--nproc-per-node={fault.ranks}",
        ]
        return [run("prof", *launcher, *script)]
    if fault.launch == "hosts":
        apart = ["unshare", "--map-root-user", "--mount", "--uts", "sh", "-c", HOST]
        return [[*apart, f"node{it}", *run(f"prof{it}", *script)] for it in range(fault.ranks)]
    return [run("prof", *script)] * fault.ranks


def family(pid: int) -> list[int]:
    children: list[str] = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += path.read_text().split()
    return [pid, *(it for child in children for it in family(int(child)))]


def run(fault: Fault, workdir: Path) -> None:
    workdir.mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    group |= {"WORLD_SIZE": str(fault.ranks)}
    started = []
    with (workdir / "output").open("w") as output:
        for rank, command in enumerate(commands(fault)):
            place = {} if fault.launch == "torchrun" else group | {"RANK": str(rank)}
            env = os.environ | place | {"GLOO_SOCKET_IFNAME": "lo"}
            started.append(
                subprocess.Popen(command, cwd=workdir, env=env, stdout=output, stderr=output)
            )
    try:
        wait_for((workdir / "ready").exists, 0.05)
        time.sleep(HANG_S if fault.kind == "hang" else DEATH_S)
    finally:
        pids = [pid for it in started if it.poll() is None for pid in family(it.pid)]
        # All stop first, so that none lives to see another die.
        for signum in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signum)
        for process in started:
            process.wait()
        # A launcher's ranks may take longer to die, and until then they count as alive.
        for pid in pids:
            with contextlib.suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as ended:
                select.select([ended], [], [])


def is_explained(fault: Fault, workdir: Path) -> bool:
    dirs = sorted(workdir.glob("prof*"))
    answer = subprocess.run([BIN / "dyn-prof", "explain", *dirs, "--json"], capture_output=True)
    findings = [
        it for it in json.loads(answer.stdout)["findings"] if it["kind"] in ("hang", "death")
    ]
    comments = [it.partition("  # ")[2].split() for it in SCRIPT.read_text().splitlines()]
    lines = [number for number, names in enumerate(comments, 1) if fault.name in names]
    is_right = (
        bool(findings)
        and findings[0]["kind"] == fault.kind
        and all(it["ranks"] == [fault.rank] for it in findings)
        and [it["line"] for it in findings[0]["evidence"]["frames"][: len(lines)]] == lines
    )
    print(
        f"{'right' if is_right else 'WRONG'}: {fault}: {[it['text'] for it in findings]}",
        flush=True,
    )
    return is_right


def main(root: Path) -> None:
    names = os.environ.get("SCORE", "").split(",")
    chosen = [it for it in FAULTS if names == [""] or it.name in names]
    right = 0
    for number, fault in enumerate(chosen):
        run(fault, workdir := root / f"{number}-{fault.name}")
        right += is_explained(fault, workdir)
    detail = f"{right} of {len(chosen)}"
    report("hangs and deaths explained", 100 * right / len(chosen), "%", "100", detail)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(os.environ.get("KEEP", scratch)))
