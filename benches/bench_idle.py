"""What dyn_prof costs a job that nobody is looking at, and how soon it notices somebody."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import dyn_prof
from measure import median_round, receipts_in, report, wait_for

CALLS = 100_000
RULES = '{"triggers": [{"slow_step": {}}, {"every_steps": 1e12}, {"stall_seconds": 600}]}'

FOOTPRINT = """
import os, sys
from pathlib import Path
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
before = resident()
import dyn_prof
assert dyn_prof.init(sys.argv[1])
while not os.listdir(sys.argv[1] + "/status"):
    dyn_prof.step()
children = "".join(it.read_text() for it in Path("/proc/self/task").glob("*/children"))
print((resident() - before) / 1e6, len(children.split()))
"""

# Prints the time at which each capture is first seen to run.
STEPPER = """
import sys, time, dyn_prof
dyn_prof.init(sys.argv[1], backend="native")
seen = None
print(flush=True)
while True:
    time.sleep(0.001)
    dyn_prof.step()
    now, status = time.monotonic(), dyn_prof.status()
    if status["status"] == "RUNNING" and status["capture"] != seen:
        seen = status["capture"]
        print(now, flush=True)
"""

CROWD = """
import os, sys, time, dyn_prof
for rank in range(1, 64):
    if os.fork() == 0:
        os.environ["RANK"] = str(rank)
        dyn_prof.init(sys.argv[1])
        os.write(1, b"\\n")
        parent = os.getppid()
        while os.getppid() == parent:
            time.sleep(0.1)
            dyn_prof.step()
        dyn_prof.shutdown()
        os._exit(0)
time.sleep(3600)
"""


def empty() -> None:
    pass


def nanos_per_call(function: Callable[[], None]) -> float:
    return timeit.timeit(function, number=CALLS) * 1e9 / CALLS


@contextlib.contextmanager
def running(code: str, control: Path) -> Iterator[Callable[[], bytes]]:
    """Runs `code`, and yields the reader of its lines."""
    with subprocess.Popen([sys.executable, "-c", code, control], stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield process.stdout.readline
        finally:
            process.kill()
            process.stdout.read()


def idle_step(control: Path, rounds: int = 101) -> tuple[float, float]:
    assert dyn_prof.init(control)
    pairs = [(nanos_per_call(dyn_prof.step), nanos_per_call(empty)) for _ in range(rounds)]
    dyn_prof.shutdown()
    return median_round(pairs)


def idle_step_in_a_crowd(root: Path) -> tuple[float, float]:
    with running(CROWD, root / "crowd") as readline:
        for _ in range(63):
            readline()
        turns = [(idle_step(root / "crowd", 5), idle_step(root / "alone", 5)) for _ in range(21)]
    return median_round([(crowd[0], alone[0]) for crowd, alone in turns])


def save_to_running_ms(control: Path) -> float:
    delays = []
    with running(STEPPER, control) as readline:
        readline()
        for _ in range(51):
            saved = time.monotonic()
            (control / "profiler_config.json").write_text(json.dumps({"start_step": -1}))
            delays.append((float(readline()) - saved) * 1e3)
            wait_for(lambda: len(receipts_in(control)) == len(delays))
    return statistics.median(delays)


def main(root: Path) -> None:
    step, call = idle_step(root / "idle")
    report(
        "idle step() / empty function", step / call, "x", "<= 1.8", f"{step:.0f} / {call:.0f} ns"
    )
    crowd, alone = idle_step_in_a_crowd(root)
    report(
        "idle step(), 64 ranks / 1", crowd / alone, "x", "<= 1.2", f"{crowd:.0f} / {alone:.0f} ns"
    )
    (root / "rules").mkdir()
    (root / "rules" / "rules.json").write_text(RULES)
    step, call = idle_step(root / "rules")
    report("idle step(), triggers on", step / call, "x", "<= 1.8", f"{step:.0f} / {call:.0f} ns")
    report("save to RUNNING, median", save_to_running_ms(root / "saves"), " ms", "<= 10")
    footprint = subprocess.check_output([sys.executable, "-c", FOOTPRINT, root / "footprint"])
    megabytes, children = map(float, footprint.split())
    report("import and init add", megabytes, " MB", "<= 13", f"{children:.0f} child processes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
