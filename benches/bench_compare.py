"""`dyn-prof compare` of two statistics dumps, as a whole command."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measure import report

COMMAND = Path(sys.executable).parent / "dyn-prof"
ROUNDS = 11
TENSORS_PER_ENTRY = 4
MEASURED = """
import atexit
from dyn_prof.__main__ import main
atexit.register(lambda: print(open("/proc/self/status").read()))
main()
"""


def main() -> None:
    for rows, target in ((2_000, "at most 0.2 s"), (20_000, "no worse than linear")):
        with tempfile.TemporaryDirectory() as directory:
            good, bad, table = (Path(directory, name) for name in ("good", "bad", "values.csv"))
            write_dump(good, rows, scale=1.0)
            write_dump(bad, rows, scale=1.05)
            seconds = statistics.median(compare(good, bad, table) for _ in range(ROUNDS))
            assert len(table.read_text().splitlines()) == rows + 1
        report(f"compare of {rows:,} statistics rows", seconds, " s", target)
    with tempfile.TemporaryDirectory() as directory:
        good, bad = (Path(directory, name) for name in ("good", "bad"))
        write_dump(good, 200_000, scale=1.0, is_lean=True)
        write_dump(bad, 200_000, scale=1.05, is_lean=True)
        size = sum(it.stat().st_size for it in Path(directory).rglob("*.json"))
        peak = peak_bytes(good, bad)
    detail = f"{peak >> 20} MiB for {size >> 20} MiB"
    report("compare's memory against its dumps' size", peak / size, "x", "at most 3x", detail)


def write_dump(root: Path, rows: int, scale: float, is_lean: bool = False) -> None:
    """Each tensor depends on `scale`, which is the dearest case.

    A stack for each entry takes the most time, and the leanest files the most memory for each byte.
    """
    generator = random.Random(0)

    def tensor() -> dict[str, Any]:
        figures = {key: generator.random() * scale for key in ("Max", "Min", "Mean", "Norm")}
        return {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [4, 32, 64], **figures}

    names = [f"Module.blocks.{it}.fc.Linear.forward.0" for it in range(rows // TENSORS_PER_ENTRY)]
    data = {
        name: {
            "input_args": [tensor()],
            "input_kwargs": {},
            "output": [tensor()],
            "parameters": {"weight": tensor(), "bias": tensor()},
        }
        for name in names
    }
    frames = [f"File /srv/model.py, line {it}, in forward, \n x = layer(x)" for it in range(12)]
    files = {
        "dump.json": {"format": 1, "task": "statistics", "level": "L0", "data": data},
        "stack.json": {number: [[name], frames] for number, name in enumerate(names)},
        "construct.json": dict.fromkeys(names),
    }
    if is_lean:
        files["stack.json"] = {0: [names, frames]}
    directory = root / "step0" / "rank0"
    directory.mkdir(parents=True)
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content, indent=None if is_lean else 1))


def compare(good: Path, bad: Path, table: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        [COMMAND, "compare", good, bad, "--csv", table, "--force"], capture_output=True
    )
    seconds = time.perf_counter() - start
    assert done.stdout.startswith(b"First difference"), done.stderr
    return seconds


def peak_bytes(good: Path, bad: Path) -> int:
    """Of the whole command. `getrusage` would count this process's memory too."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURED, "compare", good, bad], capture_output=True
    )
    assert done.stdout.startswith(b"First difference"), done.stderr
    return int(done.stdout.partition(b"VmHWM:")[2].split()[0]) << 10


if __name__ == "__main__":
    main()
