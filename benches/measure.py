"""What the benchmarks share. The machine is noisy, so ratios come from interleaved rounds."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def report(name: str, value: float, unit: str, target: str, detail: str = "") -> None:
    print(
        f"{name}: {value:.3g}{unit} (target {target}){'; ' + detail if detail else ''}", flush=True
    )


def median_round(rounds: list[tuple[float, float]]) -> tuple[float, float]:
    """The pair whose ratio is the median."""
    return sorted(rounds, key=lambda pair: pair[0] / pair[1])[len(rounds) // 2]


def wait_for(condition: Callable[[], object], interval_s: float = 0.001) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(interval_s)


def receipts_in(control: Path) -> list[dict[str, Any]]:
    paths = sorted(control.glob("captures/*/*.receipt.json"))
    return [json.loads(path.read_text()) for path in paths]


def kibibytes(file: str, field: str) -> int:
    """A field of a file such as /proc/self/status."""
    lines = Path(file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field + ":"))
