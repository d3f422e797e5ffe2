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


def main() -> None:
    for rows, target in ((2_000, "at most 0.2 s"), (20_000, "no worse than linear")):
        with tempfile.TemporaryDirectory() as directory:
            good, bad, table = (Path(directory, name) for name in ("good", "bad", "values.csv"))
            write_dump(good, rows, scale=1.0)
            write_dump(bad, rows, scale=1.05)
            seconds = statistics.median(compare(good, bad, table) for _ in range(ROUNDS))
            assert len(table.read_text().splitlines()) == rows + 1
        report(f"compare of {rows:,} statistics rows", seconds, " s", target)


def write_dump(root: Path, rows: int, scale: float) -> None:
    """Each entry has a stack of its own, and each tensor depends on `scale`: the dearest case."""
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
    directory = root / "step0" / "rank0"
    directory.mkdir(parents=True)
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content, indent=1))


def compare(good: Path, bad: Path, table: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        [COMMAND, "compare", good, bad, "--csv", table, "--force"], capture_output=True
    )
    seconds = time.perf_counter() - start
    assert done.stdout.startswith(b"First difference"), done.stderr
    return seconds


if __name__ == "__main__":
    main()
