"""How fast the server of `dyn-prof view` answers for a large history, and how large its file is."""

import json
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from bench_recorder import COMMAND, generate
from measure import report

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def seconds(url: str, *parts: str) -> float:
    began = time.monotonic()
    for part in parts:
        with DIRECT.open(f"{url}&part={part}") as response:
            assert json.load(response)
    return time.monotonic() - began


def measure(control: Path) -> None:
    began = time.monotonic()
    with subprocess.Popen([COMMAND, "view", control, "--json"], stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(next(iter(server.stdout or ())))["url"]
            seconds(url, "overview")
            report("from the start to the first screen", time.monotonic() - began, " s", "<= 2")
            report("the same screen again", seconds(url, "overview"), " s", "<= 2")
            report("the first plot", seconds(url, "plot/1"), " s", "none")
            for steps in ("0-99999", "88000-99999", "40000-60000", "95000-95100"):
                times = [seconds(url, "timeline/1", f"plot/1/{steps}") for _ in range(5)]
                report(f"a zoom to {steps}", statistics.median(times) * 1e3, " ms", "<= 300")
            report("a flame graph", seconds(url, "flame/1/95000-95100/"), " s", "none")
        finally:
            server.terminate()
    file = control / "run.html"
    subprocess.run([COMMAND, "view", control, "--html", file], check=True, capture_output=True)
    report("the offline file", file.stat().st_size / 1e6, " MB", "<= 10")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch, "large"), Path(scratch, "small"))
        measure(Path(scratch, "large"))
