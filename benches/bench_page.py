"""How soon Chromium shows the page of `dyn-prof view` for a large history, and its file's size."""

import json
import runpy
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from bench_recorder import COMMAND, generate
from measure import report

SUPPORT = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/browser.py"))
ROUNDS = 5
FLAME = ".flame button"
# Asking again and again would take CPU time from the server.
DRAWN = """new Promise(done => {
    const look = () => document.querySelector(%s) && requestAnimationFrame(() => setTimeout(done));
    look() || new MutationObserver(look).observe(document, {childList: true, subtree: true});
})"""


def wait_until_drawn(browser: Any, selector: str) -> None:
    browser.call("Runtime.evaluate", expression=DRAWN % json.dumps(selector), awaitPromise=True)


def seconds_to(browser: Any, route: str, selector: str) -> float:
    began = time.monotonic()
    browser.evaluate(f"location.hash = {route!r}")
    wait_until_drawn(browser, selector)
    return time.monotonic() - began


def visit(browser: Any, control: Path) -> list[float]:
    """The seconds to the first screen and the first plot, and of the slowest zoom and flame."""
    began = time.monotonic()
    with subprocess.Popen([COMMAND, "view", control, "--json"], stdout=subprocess.PIPE) as server:
        try:
            browser.open(json.loads(next(iter(server.stdout or ())))["url"])
            wait_until_drawn(browser, "article")
            first = [time.monotonic() - began, seconds_to(browser, "timeline", "figure")]
            zooms, flames = [], []
            for start, last in ((88000, 99999), (40000, 60000), (95000, 95100)):
                route = f"timeline/1/{start}-{last}"
                zooms.append(seconds_to(browser, route, f"#plots [data-start='{start}']"))
                flames.append(zooms[-1] + seconds_to(browser, route, FLAME))
            return [*first, max(zooms), max(flames)]
        finally:
            browser.open("about:blank")
            server.terminate()


def measure(browser: Any, control: Path) -> None:
    rounds = [visit(browser, control) for _ in range(ROUNDS)]
    screen, plot, zoom, flame = map(statistics.median, zip(*rounds, strict=True))
    report("from the start to the first screen", screen, " s", "<= 2")
    report("the first plot", plot, " s", "none")
    report("the slowest of three zooms", zoom * 1e3, " ms", "<= 300")
    report("its flame graph", flame, " s", "none")
    file = control / "run.html"
    subprocess.run([COMMAND, "view", control, "--html", file], check=True, capture_output=True)
    report("the offline file", file.stat().st_size / 1e6, " MB", "<= 10")


def main(root: Path) -> None:
    if not SUPPORT["CHROMIUM"]:
        raise SystemExit("the page is measured in Chromium: install it, or name it in CHROMIUM")
    generate(root / "large", root / "small")
    browser = SUPPORT["Browser"](root / "profile")
    try:
        measure(browser, root / "large")
    finally:
        browser.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
