"""How often `summary --fail-above 5%` fails unchanged code, and how often it catches 15% more."""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dyn_prof
from measure import report, wait_for
from models import training_step

PAIRS = 20
WARM_UP, STEPS = 10, 60
COMMAND = Path(sys.executable).parent / "dyn-prof"


def main() -> None:
    # Each run is a fork, and so starts with all that a step imports.
    training_step("small")
    failures = {0.0: 0, 0.15: 0}
    for _ in range(PAIRS):
        with tempfile.TemporaryDirectory() as directory:
            for extra in failures:
                before, after = record(Path(directory), 0.0), record(Path(directory), extra)
                gate = [COMMAND, "summary", after, "--baseline", before, "--fail-above", "5%"]
                status = subprocess.run(list(map(str, gate)), capture_output=True).returncode
                assert status in (0, 1)
                failures[extra] += status
    report("unchanged code that fails the gate", failures[0.0], f" of {PAIRS}", "at most 1")
    report("a planted 15% that fails it", failures[0.15], f" of {PAIRS}", "at least 19")


def record(parent: Path, extra: float) -> Path:
    control = Path(tempfile.mkdtemp(dir=parent))
    request = {"start_step": WARM_UP, "active": STEPS}
    (control / "profiler_config.json").write_text(json.dumps(request))
    run = multiprocessing.get_context("fork").Process(target=train, args=(control, extra))
    run.start()
    run.join()
    return next(control.glob("captures/*"))


def train(control: Path, extra: float) -> None:
    step = training_step("small")
    dyn_prof.init(control)
    for _ in range(WARM_UP + STEPS):
        start = time.perf_counter()
        step()
        end = start + (time.perf_counter() - start) * (1 + extra)
        while time.perf_counter() < end:
            pass
        dyn_prof.step()
    wait_for(lambda: not dyn_prof.status()["owes"])


if __name__ == "__main__":
    main()
