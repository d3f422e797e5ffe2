"""What the flight recorder costs a job, and how long a large history takes to explain."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench_idle import RULES
from measure import report

COMMAND = Path(sys.executable).parent / "dyn-prof"
SECONDS = 45

# Prints our threads' share of a core, and the process's memory in MB. Its stack has 40 functions.
JOB = """
import os, sys, time, dyn_prof
from pathlib import Path

def work():
    end = time.perf_counter() + 0.01
    while time.perf_counter() < end:
        pass

calls = [work]
for depth in range(38):
    exec(f"def call_{depth}(): calls[{depth}]()\\ncalls.append(call_{depth})")

def run(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        calls[-1]()
        dyn_prof.step()

dyn_prof.init(sys.argv[1])
run(3)
before = time.process_time() - time.thread_time()
run(float(sys.argv[2]))
used = time.process_time() - time.thread_time() - before
resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
print(100 * used / float(sys.argv[2]), resident / 1e6)
"""

# A step of 100 µs, with a logged number. It prints the most memory that the process had, in MB.
MILLION = """
import sys, time, dyn_prof
dyn_prof.init(sys.argv[1])
for step in range(1_000_000):
    end = time.perf_counter() + 0.0001
    while time.perf_counter() < end:
        pass
    dyn_prof.log(loss=1 / (step + 1))
    dyn_prof.step()
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6)
"""


def run(code: str, control: Path, level: str = "full") -> list[float]:
    arguments = [sys.executable, "-c", code, str(control), str(SECONDS)]
    output = subprocess.check_output(arguments, env=os.environ | {"DYN_PROF_RECORDER": level})
    return [float(it) for it in output.split()]


def megabytes_in(control: Path) -> float:
    return sum(it.stat().st_size for it in control.glob("history/*")) / 1e6


def always_on(root: Path) -> None:
    (root / "rules").mkdir()
    (root / "rules" / "rules.json").write_text(RULES)
    cpu_off, memory_off = run(JOB, root / "off", "off")
    cpu, memory = run(JOB, root / "on")
    report("all our threads", cpu, "% of a core", "<= 0.5", f"{cpu_off:.2f}% with no recorder")
    report("the same with triggers", run(JOB, root / "rules")[0], "% of a core", "<= 0.5")
    report("the recorder adds", memory - memory_off, " MB", "<= 3")

    (peak,), (peak_off,) = run(MILLION, root / "million"), run(MILLION, root / "off", "off")
    report("a million steps take", megabytes_in(root / "million"), " MB of disk", "<= 16")
    report("the recorder adds at their peak", peak - peak_off, " MB", "<= 3")


def generate(large: Path, small: Path) -> None:
    example = "cargo run -q --release --locked -p dyn_prof_analysis --example generate_history"
    subprocess.run([*example.split(), large, "128", "100000"], check=True)
    (small / "history").mkdir(parents=True)
    for host in range(32):
        for file in large.glob(f"history/node{host}.*"):
            (small / "history" / file.name).hardlink_to(file)


def explain(control: Path, hosts: int) -> tuple[float, float, float]:
    """The seconds and the MB that it takes, and the MB that it reads."""
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        process = subprocess.Popen([COMMAND, "explain", control, "--json"], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        output.seek(0)
        found = {(it["cause"], len(it["ranks"])) for it in json.load(output)["findings"]}
    assert (status, found) == (0, {("io", hosts * 8), ("gc", 1)}), found
    return seconds, usage.ru_maxrss * 1024 / 1e6, megabytes_in(control)


def main(root: Path) -> None:
    always_on(root)
    generate(root / "large", root / "small")
    small, _, _ = explain(root / "small", 32)
    seconds, memory, size = explain(root / "large", 128)
    report(
        "explain, 1,024 ranks and 100,000 steps", seconds, " s", "<= 5", f"{size:.0f} MB of files"
    )
    report("its peak memory", memory, " MB", "<= 500")
    report("its time against that for 256 ranks", seconds / small, "x", "<= 4")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
