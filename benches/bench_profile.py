"""A step that is recorded with modules and samples, against one under plain `torch.profiler`."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import dyn_prof
import torch
from measure import median_round, receipts_in, report, wait_for
from models import SIZES, training_step

ROUNDS = 21


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        dyn_prof.init(directory)
        for size in SIZES:
            train, steps = training_step(size), 9 if size == "small" else 3
            request, rounds = Path(directory, "request.json"), []
            request.write_text(json.dumps({"active": steps, "with_modules": True}))
            for _ in range(ROUNDS):
                dyn_prof.start(request)
                ours = median_ms(train, steps)
                wait_for(lambda: not dyn_prof.status()["owes"])
                with torch.profiler.profile():
                    rounds.append((ours, median_ms(train, steps)))
            ours, plain = median_round(rounds)
            name, detail = f"a recorded step, {size}", f"{ours:.1f} ms against {plain:.1f} ms"
            report(name, ours / plain, "x", "at most 1.15x", detail)
        assert {it["outcome"] for it in receipts_in(Path(directory))} == {"done"}


def median_ms(train: Callable[[], None], steps: int) -> float:
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        train()
        dyn_prof.step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


if __name__ == "__main__":
    main()
