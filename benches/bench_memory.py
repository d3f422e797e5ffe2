"""What a step under `memory` costs, and how often leaks are found in jobs that get no command."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dyn_prof
from measure import report, wait_for
from models import SIZES, slowdown, training_step

COMMAND = Path(sys.executable).parent / "dyn-prof"
JOB = Path(__file__).with_name("leaking_job.py")
# Each with a part of the line that `memory` must name, if that is in the rank.
LEAKS = {
    "outputs": "outputs.append",
    "total": "total += loss",
    "arrays": "arrays[step]",
    "worker": None,
}
HEALTHY = ["plain", "lengths", "cache", "sawtooth", "workers", "epochs", "evaluation", "logging"]
HEALTHY += ["trainer", "trainer_lengths"]


def main() -> None:
    costs()
    found = named = 0
    for case, line in LEAKS.items():
        findings, growth = run(case, asks=line is not None)
        source = JOB.read_text().splitlines()
        frames = (it for row in growth for it in (row, row["called_from"]) if it)
        own = [source[it["line"] - 1] for it in frames if it["file"] == str(JOB)]
        found, named = found + bool(findings), named + any(str(line) in it for it in own)
        print(f"  {case}: {findings}, {own[:3]}", flush=True)
    report("planted leaks that `explain` finds", found, f" of {len(LEAKS)}", "all")
    report("whose line `memory` names", named, " of 3", "all")
    false = [text for case in HEALTHY for text in run(case, asks=False)[0]]
    report(f"findings in {len(HEALTHY)} healthy runs", len(false), "", "none", "; ".join(false))


def costs() -> None:
    with tempfile.TemporaryDirectory() as directory:
        dyn_prof.init(directory)
        request = Path(directory, "request.json")
        for size in SIZES:
            request.write_text(
                json.dumps({"task": "memory", "active": 5 if size == "small" else 2})
            )

            @contextlib.contextmanager
            def under() -> Iterator[None]:
                dyn_prof.start(request)
                yield
                wait_for(lambda: not dyn_prof.status()["owes"])

            ratio, plain_ms = slowdown(size, training_step(size), under)
            target = "at most 2x" if size == "wide" else "none"
            report(f"a step under memory, {size}", ratio, "x", target, f"{plain_ms:.0f} ms plain")
        dyn_prof.shutdown()


def run(case: str, asks: bool) -> tuple[list[str], list[dict[str, Any]]]:
    """The findings of growth after 20 s of steps, and what `memory` then says."""
    with tempfile.TemporaryDirectory() as directory:
        start = [str(COMMAND), "run", "--dir", directory, "--", sys.executable, str(JOB), case]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(start, stderr=subprocess.DEVNULL, **pipes) as job:
            assert b"ready\n" in (job.stdout or ())
            findings = ask("explain", directory)["findings"]
            growth = ask("memory", directory)["receipts"][0]["growth"] if asks else []
            job.terminate()
    return [it["text"] for it in findings if it["kind"] == "memory_growth"], growth


def ask(command: str, directory: str) -> Any:
    done = subprocess.run([COMMAND, command, directory, "--json"], capture_output=True)
    return json.loads(done.stdout)


if __name__ == "__main__":
    main()
