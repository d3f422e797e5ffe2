"""One use of torch's profiler, of which a process has one to share with the script.

This drives the class that `torch.profiler.profile` wraps. The wrapper adds a schedule, which the
core already has, and an import of `torch._inductor`, which would hold the job for seconds.
"""

import contextlib
import functools
import os
import select
import threading
from pathlib import Path
from typing import Any

import torch
from torch.autograd import profiler

from dyn_prof._torch import rivals
from dyn_prof._torch.devices import Device
from dyn_prof._watch import Watch

# How long the job waits for another thread to finish with the profiler.
_PATIENCE_S = 60.0
# Long enough for a reader that is only slow.
_STDERR_PATIENCE_MS = 500


@functools.cache
def _offers(option: str) -> bool:
    try:
        torch.profiler._ExperimentalConfig(**{option: True})  # type: ignore[arg-type,attr-defined]
    except (TypeError, AttributeError):
        return False
    return True


def stops_from_any_thread() -> bool:
    """Whether this torch can stop collecting at once, and leave the rest to another thread."""
    return hasattr(profiler.profile, "_stop_collection") and _offers("profile_all_threads")


def _experimental_config(**wanted: bool) -> object:
    """Torch's config with those of `wanted` that it offers, or None if that is none."""
    options: dict[str, Any] = {name: True for name, on in wanted.items() if on and _offers(name)}
    return torch.profiler._ExperimentalConfig(**options) if options else None  # type: ignore[attr-defined]


def _stderr_is_stuck() -> bool:
    """Kineto prints a line as it starts, on the job's thread, and would wait there for good."""
    poller = select.poll()
    poller.register(2, select.POLLOUT)
    return not poller.poll(_STDERR_PATIENCE_MS)


class _Profile(profiler.profile):
    def _parse_kineto_results(self, *args: object, **kwargs: object) -> list[Any]:
        """Older torch builds a Python object for each event as it stops. A trace needs none."""
        return []


class Session:
    """Prepared, then started, then no longer collecting, then finalized: each at most once."""

    current: "Session | None" = None

    def __init__(
        self,
        device: Device | None,
        use_cpu: bool,
        config: dict[str, bool],
        options: dict[str, Any],
    ) -> None:
        self._device = device
        self._of_all_threads = config["profile_all_threads"]
        self._profile: Any = _Profile(
            use_kineto=True,
            use_cpu=use_cpu,
            use_device=device.kind if device else None,
            experimental_config=_experimental_config(**config),
            **{name: on for name, on in options.items() if name != "with_modules"},
        )
        # As an argument it warns, which a job may have made an error.
        self._profile.with_modules = options.get("with_modules", False)
        self._lock = threading.RLock()
        self._label: profiler.record_function | None = None
        self._watch = Watch(rivals.ENTRANCES, self._yield)
        self._undo = contextlib.ExitStack()
        self._holds_profiler = self._stopped = False
        self.has_recorded = False
        self.yielded = False
        """Whether the script took the profiler before recording was over."""

    def prepare(self) -> None:
        if Session.current is not None:
            Session.current.finalize()
        if rivals.is_profiling():
            raise RuntimeError("the script is running its own torch.profiler, which comes first")
        if _stderr_is_stuck():
            raise RuntimeError("nobody reads the job's standard error, where torch would print")
        if self._device:
            self._undo.enter_context(self._device.detaching_afterwards())
        Session.current, self._holds_profiler = self, True
        self._profile._prepare_trace()
        self._watch.install()

    def start(self) -> None:
        with self._watch.exempting_this_thread():
            self._profile._start_trace()
            self.has_recorded = True

    def label_step(self, step: int | None) -> None:
        """Ends the last step's label, and begins that of `step`."""
        label, self._label = self._label, None
        if label is not None:
            label.__exit__(None, None, None)
        if step is not None:
            self._label = profiler.record_function(f"ProfilerStep#{step}").__enter__()

    def stop_collecting(self) -> None:
        """The quick part of stopping."""
        self._end_work()
        if self.has_recorded:
            self._profile._stop_collection()

    def finalize(self) -> None:
        """The slow part, which releases the GIL. After it, torch's profiler is free again."""
        if not self._lock.acquire(timeout=_PATIENCE_S):
            raise TimeoutError("the last capture is still being finalized")
        try:
            if self._holds_profiler:
                self._holds_profiler = False
                with self._undo:
                    self._undo.callback(self._let_go)
                    self._disable()
        finally:
            self._lock.release()

    def _disable(self) -> None:
        self._end_work()
        # The device has been waited for. Doing so again from this thread, as torch would, could
        # break a CUDA graph that the job is capturing by now.
        self._profile.use_device = None
        with self._device.selected() if self._device else contextlib.nullcontext():
            if not self.has_recorded:
                # A profiler that is only prepared cannot be stopped.
                with self._watch.exempting_this_thread():
                    self._profile._start_trace()
            elif not self._of_all_threads:
                rivals.end_open_ranges()
            self._profile.__exit__(None, None, None)

    def _end_work(self) -> None:
        if not self._stopped:
            self._stopped = True
            self.label_step(None)
            if self._device:
                self._device.synchronize()

    def _let_go(self) -> None:
        self._watch.remove()
        Session.current = None

    def _yield(self) -> None:
        self.yielded = not self._stopped
        self.finalize()

    def export(self, path: Path) -> None:
        try:
            self._profile.export_chrome_trace(str(path))
        except RuntimeError as error:
            raise OSError(f"set TMPDIR to a disk with room, if that is why: {error}") from error

    def free(self) -> None:
        self._profile = None


def _stand_down_in_child() -> None:
    """A DataLoader worker would go on recording, into memory that nobody reads."""
    session = Session.current
    if session is not None:
        session._let_go()
        torch.autograd._enable_record_function(False)  # type: ignore[attr-defined]
        rivals.forget_tracer()


os.register_at_fork(after_in_child=_stand_down_in_child)
