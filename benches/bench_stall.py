"""How long finishing a 20-step torch capture holds the job, against torch's own plain path."""

import collections
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import dyn_prof
import torch
from measure import median_round, receipts_in, report

STEPS = 20
HEAP_GIB = 2
Options = dict[str, bool]


class Trial(NamedTuple):
    longest_step_s: float
    operators: collections.Counter[str]


def training_step() -> Callable[[], None]:
    layer = torch.nn.TransformerEncoderLayer(64, nhead=4, dim_feedforward=128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=4)
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(4, 32, 64)

    def train() -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    return train


def plain(train: Callable[[], None], root: Path, options: Options) -> tuple[float, Path]:
    profile = torch.profiler.profile(**options)  # type: ignore[arg-type]
    profile.start()
    for _ in range(STEPS):
        train()
    started = time.perf_counter()
    profile.stop()
    profile.export_chrome_trace(str(root / "plain.json"))
    profile.profiler = None
    return time.perf_counter() - started, root / "plain.json"


def ours(train: Callable[[], None], root: Path, options: Options) -> tuple[float, Path]:
    (root / "request.json").write_text(json.dumps({"active": STEPS} | options))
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


def trial(name: str, options: Options) -> Trial:
    train, _heap = training_step(), torch.ones(HEAP_GIB << 30, dtype=torch.uint8)
    for _ in range(5):
        train()
    with tempfile.TemporaryDirectory() as root:
        seconds, trace = {"plain": plain, "ours": ours}[name](train, Path(root), options)
        events = json.loads(trace.read_text())["traceEvents"]
    operators = collections.Counter(it["name"] for it in events if it.get("cat") == "cpu_op")
    return Trial(seconds, operators)


def in_a_new_process(name: str, options: Options) -> Trial:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(trial, name, options).result()


def main() -> None:
    for has_memory in (False, True):
        options = {"record_shapes": True, "profile_memory": has_memory}
        pairs = [[in_a_new_process(it, options) for it in ("ours", "plain")] for _ in range(5)]
        assert all(ours.operators == plain.operators for ours, plain in pairs)
        a, b = median_round([(a.longest_step_s * 1e3, b.longest_step_s * 1e3) for a, b in pairs])
        name = f"longest step / plain path, torch {torch.__version__}, profile_memory {has_memory}"
        report(name, a / b, "x", "<= 0.05", f"{a:.0f} / {b:.0f} ms")


if __name__ == "__main__":
    main()
