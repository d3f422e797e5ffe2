"""The history of CUDA's caching allocator, which is one for the process and the script may use."""

import contextlib
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from dyn_prof._native import Capture, MemoryRecorder
from dyn_prof._torch.patching import wrapping

_C: Any = torch._C
_memory: Any = torch.cuda.memory
# The snapshot holds the job while it makes an object of each entry.
_MAX_ENTRIES = 500_000
# An entry with its frames, in the history and in the snapshot.
_ENTRY_BYTES = 4096


class CudaHistory:
    """Of the GPU on which this process has reserved the most."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.index = max(range(torch.cuda.device_count()), key=torch.cuda.memory_reserved)
        room = capture.request["limits"]["max_memory_mb"] * 2**20 / 2
        self._max_entries = max(1, min(_MAX_ENTRIES, int(room / _ENTRY_BYTES)))
        self._is_ours = False
        self._began_us = 0
        self._snapshot: dict[str, Any] | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """A history that the script has on, or sets meanwhile, is read and left as it is."""

        def yield_to_script(record: Callable[..., None], *args: object, **kwargs: object) -> None:
            self._is_ours = False
            self._capture.warn("the script changed the allocator's history, so some may be missing")
            record(*args, **kwargs)

        self._began_us, self._is_ours = time.time_ns() // 1000, not _C._cuda_isHistoryEnabled()
        if self._is_ours:
            _memory._record_memory_history(
                "all", context="alloc", stacks="python", max_entries=self._max_entries
            )
        try:
            with wrapping(_memory, "_record_memory_history", yield_to_script):
                yield
            self._snapshot = _take_snapshot()
        finally:
            if self._is_ours:
                _memory._record_memory_history(None)

    def hand_over(self, recorder: MemoryRecorder) -> None:
        """Gives `recorder` the history, and saves the snapshot as torch's viewer takes it."""
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None:
            return
        trace = snapshot["device_traces"][self.index]
        segments = [it for it in snapshot["segments"] if it["device"] == self.index]
        # `torch.compile` starts CUDA also for a job on the CPU.
        if not trace and not segments:
            return
        self._check_whole(trace)
        recorder.reserve(len(trace) + sum(len(it["blocks"]) for it in snapshot["segments"]))
        for entry in (it for it in trace if it["time_us"] >= self._began_us):
            if entry["action"] == "alloc":
                frames = [
                    (it["name"], it["filename"], it["line"]) for it in entry.get("frames", ())
                ]
                recorder.add_device_allocation(
                    entry["time_us"], entry["addr"], entry["size"], frames
                )
            elif entry["action"] == "free_requested":
                recorder.add_device_free(entry["time_us"], entry["addr"], entry["size"])
        recorder.set_device(f"cuda:{self.index}", [list(_blocks_of(it)) for it in segments])
        with self._capture.trace_path().open("wb") as file:
            pickle.dump(snapshot, file)

    def _check_whole(self, trace: list[dict[str, Any]]) -> None:
        if self._is_ours and len(trace) >= self._max_entries:
            self._capture._truncate(
                f"the allocator's history kept only its last {self._max_entries} entries; ask for "
                "fewer steps"
            )
        elif not self._is_ours and (not trace or trace[0]["time_us"] > self._began_us):
            self._capture.warn("the script's own history of the allocator lacks the first entries")


def _take_snapshot() -> dict[str, Any]:
    """Torch looks in Inductor for each frame, and to import it would hold the job for seconds."""
    thread = threading.get_ident()

    def import_lazily(original: Callable[[str], object], name: str) -> object:
        if name == "_inductor" and threading.get_ident() == thread:
            raise AttributeError(name)
        return original(name)

    with wrapping(torch, "__getattr__", import_lazily):
        snapshot: dict[str, Any] = _memory._snapshot()
    return snapshot


def _blocks_of(segment: dict[str, Any]) -> Iterator[tuple[int, int, int, bool]]:
    address = segment["address"]
    for block in segment["blocks"]:
        yield address, block["size"], block["requested_size"], block["state"] == "active_allocated"
        address += block["size"]
