"""Profiles a real 2-rank job while it runs, and explains a slow step after its end."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RANKS = 2
SLOW_STEP = 40
DYN_PROF = [sys.executable, "-m", "dyn_prof"]


def main() -> None:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else time.strftime("run/demo-%Y%m%d-%H%M%S"))
    try:
        root.mkdir(parents=True)
    except OSError as error:
        print(f"error: cannot make {root}: {error.strerror}; name a new folder", file=sys.stderr)
        sys.exit(2)
    control, stop_file, log = root / "prof", root / "stop", root / "job.log"

    # Within the package, its lines would count as dyn_prof's own.
    copy = shutil.copy(Path(__file__).with_name("train_ddp.py"), root)
    say(f"Starting {copy} on two ranks under torchrun, with its output in {log}")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    script = [copy, control, "--stop-file", stop_file]
    script += ["--slow-step", str(SLOW_STEP)]
    with log.open("w") as output:
        job = subprocess.Popen(
            [*torchrun, f"--nproc-per-node={RANKS}", *map(str, script)],
            stdout=output,
            stderr=output,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )

    def wait_for(condition: Callable[[], bool]) -> None:
        while not condition():
            if job.poll() is not None:
                sys.exit(f"The job ended early:\n{log.read_text()}")
            time.sleep(0.1)

    try:
        wait_for(lambda: sum(rank["step"] > 2 * SLOW_STEP for rank in ranks_of(control)) == RANKS)
        dyn_prof("status", str(control))

        request = json.dumps({"start_step": -1, "warmup": 1, "active": 3, "record_shapes": True})
        say(f"$ echo '{request}' > {control}/profiler_config.json")
        (control / "profiler_config.json").write_text(request)
        wait_for(lambda: len(receipts_in(control)) == RANKS)
        for receipt in receipts_in(control):
            steps = f"steps {receipt['first_step']} to {receipt['last_step']}"
            print(f"rank {receipt['rank']}: {receipt['outcome']}, {steps}", *receipt["files"])

        dyn_prof("profile", str(control), "--active", "5")
    finally:
        stop_file.touch()
        job.wait()
    if job.returncode or any(it["outcome"] != "done" for it in receipts_in(control)):
        sys.exit(f"The demo failed:\n{log.read_text()}")
    say("The job trained on throughout, and has now ended. Open a trace in ui.perfetto.dev.")

    say(f"One rank was made to stall in step {SLOW_STEP}. Nobody looked, but the job recorded it.")
    dyn_prof("history", str(control))
    dyn_prof("explain", str(control))
    dyn_prof("view", str(control), "--html", str(root / "run.html"))
    say("Open that file in a browser, to see the whole run.")


def say(text: str) -> None:
    print(f"\n{text}", flush=True)


def dyn_prof(*arguments: str) -> None:
    say(" ".join(["$ dyn-prof", *arguments]))
    subprocess.run([*DYN_PROF, *arguments], check=True)


def ranks_of(control: Path) -> list[dict[str, Any]]:
    status = subprocess.run([*DYN_PROF, "status", str(control), "--json"], capture_output=True)
    return [rank for job in json.loads(status.stdout).get("jobs", []) for rank in job["ranks"]]


def receipts_in(control: Path) -> list[dict[str, Any]]:
    paths = sorted(control.glob("captures/*/*.receipt.json"))
    return [json.loads(path.read_text()) for path in paths]


if __name__ == "__main__":
    main()
