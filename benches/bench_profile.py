"""A step that is recorded with modules and samples, against one under plain `torch.profiler`."""

import statistics
import tempfile
import time
from collections.abc import Callable

import dyn_prof
import torch
from measure import median_round, report
from models import SIZES, training_step

ROUNDS = 21


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        dyn_prof.init(directory)
        for size in SIZES:
            train, steps = training_step(size), 9 if size == "small" else 3
            rounds = []
            for _ in range(ROUNDS):
                with dyn_prof.profile(with_modules=True) as capture:
                    ours = median_ms(train, steps)
                assert capture.receipt["outcome"] == "done", capture.receipt
                with torch.profiler.profile():
                    rounds.append((ours, median_ms(train, steps)))
            ours, plain = median_round(rounds)
            name, detail = f"a recorded step, {size}", f"{ours:.1f} ms against {plain:.1f} ms"
            report(name, ours / plain, "x", "at most 1.15x", detail)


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
