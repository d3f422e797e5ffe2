"""The `jax` backend."""

import gzip
import re
import shutil
import time
from pathlib import Path
from typing import Any

import jax.profiler
from jax._src import profiler as internals

from dyn_prof._frameworks import jax_is_running
from dyn_prof._native import Capture
from dyn_prof._watch import Watch
from dyn_prof.backend import Probe

_IGNORED = ("record_shapes", "profile_memory", "with_flops", "with_modules")


class JaxProbe(Probe):
    name = "jax"

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._session: Any = None
        self._label: Any = None
        self._recorded: bytes | None = None
        self._started_ns = 0
        self._watch = Watch([(internals._profiler, "ProfilerSession")], self._yield)
        request = capture.request
        # Its Python tracer belongs to one thread.
        self.thread_bound = request["with_stack"]
        if ignored := [option for option in _IGNORED if request[option]]:
            capture.warn(f"the jax backend ignores {', '.join(ignored)}")

    def start(self, step: int) -> None:
        if not jax_is_running():
            raise RuntimeError("the job has not started JAX yet; ask again once it has")
        # Its name has changed between releases.
        if any(
            getattr(internals._profile_state, it, None) for it in ("session", "profile_session")
        ):
            raise RuntimeError("the script is running its own jax.profiler, which comes first")
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = int(self._capture.request["with_stack"])
        self._started_ns = time.time_ns()
        # What `start_trace` makes. In our own hands it can stop at the boundary and be exported
        # later, and the script's own `start_trace` does not raise.
        self._session = internals._profiler.ProfilerSession(options)
        self._watch.install()
        self._label_step(step)

    def step(self, step: int) -> None:
        self._check_not_yielded()
        self._label_step(step)

    def stop(self) -> None:
        if self._started_ns:
            self._check_not_yielded()
            self._recorded = self._stop_session()

    def finish(self) -> None:
        directory = self._capture.attachments_dir()
        self._session.export(self._recorded, str(directory))
        [trace] = directory.rglob("*.trace.json.gz")
        self._put_on_the_clock(trace)
        trace.unlink()

    def _put_on_the_clock(self, trace: Path) -> None:
        """Its times count from the session's start, which the markers need to know."""
        with gzip.open(trace) as source, self._capture.trace_path().open("w+b") as target:
            target.write(source.read(1) + b'"baseTimeNanoseconds": %d, ' % self._started_ns)
            shutil.copyfileobj(source, target)
            # It also ends with an event that has no name, which most readers do not expect.
            tail = target.seek(max(target.tell() - 64, 0))
            ending = re.sub(rb",\s*\{\}\s*\]", b"]", target.read())
            target.seek(tail)
            target.write(ending)
            target.truncate()

    def _label_step(self, step: int | None) -> None:
        """What XProf finds the steps by."""
        label, self._label = self._label, None
        if label is not None:
            label.__exit__(None, None, None)
        if step is not None:
            self._label = jax.profiler.StepTraceAnnotation("train", step_num=step)
            self._label.__enter__()

    def _stop_session(self) -> bytes:
        self._watch.remove()
        self._label_step(None)
        return bytes(self._session.stop())

    def _yield(self) -> None:
        self._stop_session()
        self._session = None

    def _check_not_yielded(self) -> None:
        if self._session is None:
            raise RuntimeError("the script started its own jax.profiler, which comes first")
