"""How long finishing a 20-step torch capture holds the job, against torch's own plain path."""

import collections
import json
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import dyn_prof
import torch
from measure import kibibytes, median_round, receipts_in, report

STEPS = 20


class Trial(NamedTuple):
    longest_step_s: float
    peak_mib: float
    operators: collections.Counter[str]


def training_step(heap_gib: int) -> Callable[[], None]:
    layer = torch.nn.TransformerEncoderLayer(64, nhead=4, dim_feedforward=128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=4)
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(4, 32, 64)
    heap = torch.ones(heap_gib << 30, dtype=torch.uint8).numpy()

    def train() -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        heap[::4096] += 1  # One byte of each page is what makes a fork copy it.

    return train


class PeakMemory(threading.Thread):
    """Watches what the whole host uses, so that a forked child's copies count."""

    def __init__(self) -> None:
        super().__init__()
        self._done = threading.Event()
        self._before = self._peak = kibibytes("/proc/meminfo", "AnonPages")
        self.start()

    def run(self) -> None:
        while not self._done.wait(0.02):
            self._peak = max(self._peak, kibibytes("/proc/meminfo", "AnonPages"))

    def finish(self) -> float:
        self._done.set()
        self.join()
        return (self._peak - self._before) / 1024


def plain(train: Callable[[], None], root: Path) -> tuple[float, Path]:
    profile = torch.profiler.profile(record_shapes=True)
    profile.start()
    for _ in range(STEPS):
        train()
    started = time.perf_counter()
    profile.stop()
    profile.export_chrome_trace(str(root / "plain.json"))
    profile.profiler = None
    return time.perf_counter() - started, root / "plain.json"


def ours(train: Callable[[], None], root: Path) -> tuple[float, Path]:
    (root / "request.json").write_text(json.dumps({"active": STEPS, "record_shapes": True}))
    dyn_prof.init(root / "prof")
    dyn_prof.start(root / "request.json")
    for _ in range(STEPS - 1):
        train()
        dyn_prof.step()
    train()
    longest, last = 0.0, time.perf_counter()
    while dyn_prof.status()["owes"]:
        dyn_prof.step()
        train()
        now = time.perf_counter()
        longest, last = max(longest, now - last), now
    dyn_prof.shutdown()
    [receipt] = receipts_in(root / "prof")
    return longest, Path(receipt["files"][0])


def trial(name: str, heap_gib: int) -> Trial:
    train = training_step(heap_gib)
    for _ in range(5):
        train()
    with tempfile.TemporaryDirectory() as root:
        memory = PeakMemory()
        seconds, trace = {"plain": plain, "ours": ours}[name](train, Path(root))
        peak = memory.finish()
        events = json.loads(trace.read_text())["traceEvents"]
    operators = collections.Counter(it["name"] for it in events if it.get("cat") == "cpu_op")
    return Trial(seconds, peak, operators)


def in_a_new_process(name: str, heap_gib: int) -> Trial:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(trial, name, heap_gib).result()


def main() -> None:
    for heap_gib, target in ((0, "<= 0.25"), (4, "<= 1")):
        pairs = [[in_a_new_process(it, heap_gib) for it in ("ours", "plain")] for _ in range(5)]
        assert all(ours.operators == plain.operators for ours, plain in pairs)
        name = f"/ plain path, {heap_gib} GiB heap"
        a, b = median_round([(a.longest_step_s * 1e3, b.longest_step_s * 1e3) for a, b in pairs])
        report(f"longest step {name}", a / b, "x", target, f"{a:.0f} / {b:.0f} ms")
        if heap_gib:
            a, b = median_round([(a.peak_mib, b.peak_mib) for a, b in pairs])
            report(f"peak added memory {name}", a / b, "x", target, f"{a:.0f} / {b:.0f} MiB")


if __name__ == "__main__":
    main()
