"""`dyn-prof summary` against `json.load` and the first release, and as traces grow."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import median_round, report

MB = 10**6
ROUNDS = 3
COMMAND = Path(sys.executable).parent / "dyn-prof"

RECORD = """
import sys, torch
layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4)
optimizer = torch.optim.AdamW(model.parameters())
with torch.profiler.profile(record_shapes=True) as profile:
    with torch.profiler.record_function("ProfilerStep#0"):
        model(torch.randn(4, 8, 32)).sum().backward()
        optimizer.step()
profile.export_chrome_trace(sys.argv[1])
"""

# A child's peak memory starts at its parent's, so it needs a parent that is small.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory) / "trace.json"
        subprocess.run([sys.executable, "-c", RECORD, trace], check=True, capture_output=True)
        step = trace.read_text()

        repeat(step, trace, 70 * MB)
        theirs, ours = median_round([(load(trace), summarise(trace)) for _ in range(ROUNDS)])
        detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"
        report("summary of 70 MB against json.load", theirs / ours, "x", "at least 8x", detail)

        for megabytes in (250, 500, 1000):
            repeat(step, trace, megabytes * MB)
            seconds = min(summarise(trace) for _ in range(3))
            name = f"summary of {megabytes} MB"
            report(name, seconds * 1000 / megabytes, " s per GB", "the same at each size")
        first = os.environ["FIRST_RELEASE"]
        old, ours = median_round([(summarise(trace, first), summarise(trace)) for _ in range(5)])
        detail = f"{ours:.2f} s against {old:.2f} s"
        report(
            "summary of 1 GB against the first release", old / ours, "x", "at least 1.3x", detail
        )
        peak = subprocess.check_output([sys.executable, "-c", PEAK, COMMAND, "summary", trace])
        report("peak memory for 1 GB", int(peak) / MB, " MB", "at most 150 MB")


def repeat(step: str, path: Path, size: int) -> None:
    """Writes the trace of one `step` again and again, in torch's own layout, up to `size` bytes."""
    head, opening, rest = step.partition('"traceEvents": [')
    events, closing, tail = rest.rpartition("]")
    parts = re.split(r'(?<="ts": )(\d+)', events.rstrip())
    times = [int(it) for it in parts[1::2]]
    period = max(times) - min(times) + 1_000_000
    with path.open("w") as file:
        file.write(head + opening)
        for number in range(size // len(events) + 1):
            parts[1::2] = [str(it + number * period) for it in times]
            text = "".join(parts).replace("ProfilerStep#0", f"ProfilerStep#{number}")
            file.write("," + text if number else text)
        file.write(closing + tail)


def load(trace: Path) -> float:
    start = time.perf_counter()
    with trace.open() as file:
        loaded = json.load(file)
    seconds = time.perf_counter() - start
    assert loaded["traceEvents"]
    return seconds


def summarise(trace: Path, command: Path | str = COMMAND) -> float:
    """The whole command, with its start."""
    start = time.perf_counter()
    subprocess.run([command, "summary", trace], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
