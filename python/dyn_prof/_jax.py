"""The `jax` backend."""

import gzip
import os
import re
import time
from pathlib import Path
from typing import Any

import jax.profiler
from jax._src import profiler as internals

from dyn_prof._detect import jax_is_running
from dyn_prof._native import Capture
from dyn_prof._start_hook import StartHook
from dyn_prof.backend import Probe

_IGNORED = ("record_shapes", "profile_memory", "with_flops", "with_modules")
_MAX_EVENTS = "TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"
_DEFAULT_MAX_EVENTS = 1_000_000
_EVENT = b'"ph":"X"'


class JaxProbe(Probe):
    name = "jax"

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._session: Any = None
        self._label: Any = None
        self._recorded: bytes | None = None
        self._started_ns = 0
        self._start_hook = StartHook([(internals._profiler, "ProfilerSession")], self._yield)
        request = capture.request
        if ignored := [option for option in _IGNORED if request[option]]:
            capture.warn(f"the jax backend ignores {', '.join(ignored)}")

    def start(self, step: int) -> None:
        if not jax_is_running():
            raise RuntimeError("the job has not started JAX yet; ask again once it has")
        if not hasattr(jax.profiler, "ProfileOptions"):
            raise RuntimeError(f"this needs JAX 0.6.1 or later, and the job has {jax.__version__}")
        # Its name has changed between releases.
        if any(
            getattr(internals._profile_state, it, None) for it in ("session", "profile_session")
        ):
            raise RuntimeError("the script is running its own jax.profiler, which comes first")
        options = jax.profiler.ProfileOptions()
        # Its cost has no bound, and it would remove the job's own `cProfile`.
        options.python_tracer_level = 0
        self._started_ns = time.time_ns()
        # What `start_trace` makes. In our own hands it can stop at the boundary and be exported
        # later, and the script's own `start_trace` does not raise.
        self._session = internals._profiler.ProfilerSession(options)
        self._start_hook.install()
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
        events = self._copy_onto_the_clock(trace)
        trace.unlink()
        if events >= int(os.environ.get(_MAX_EVENTS, _DEFAULT_MAX_EVENTS)):
            self._capture.warn(
                f"XLA keeps only a trace's first {events:,} events, and the attached .xplane.pb "
                f"has all; ask for fewer steps, or start the job with a higher {_MAX_EVENTS}"
            )

    def _copy_onto_the_clock(self, trace: Path) -> int:
        """Adds the session's start, which its times count from. Returns its number of events."""
        with gzip.open(trace) as source, self._capture.trace_path().open("w+b") as target:
            target.write(source.read(1) + b'"baseTimeNanoseconds": %d, ' % self._started_ns)
            events, overlap = 0, b""
            while chunk := source.read(1 << 20):
                target.write(chunk)
                events += (overlap + chunk).count(_EVENT)
                overlap = chunk[1 - len(_EVENT) :]
            # It also ends with an event that has no name, which most readers do not expect.
            tail = target.seek(max(target.tell() - 64, 0))
            ending = re.sub(rb",\s*\{\}\s*\]", b"]", target.read())
            target.seek(tail)
            target.write(ending)
            target.truncate()
        return events

    def _label_step(self, step: int | None) -> None:
        """What XProf finds the steps by."""
        label, self._label = self._label, None
        if label is not None:
            label.__exit__(None, None, None)
        if step is not None:
            self._label = jax.profiler.StepTraceAnnotation("train", step_num=step)
            self._label.__enter__()

    def _stop_session(self) -> bytes:
        self._start_hook.remove()
        self._label_step(None)
        return bytes(self._session.stop())

    def _yield(self) -> None:
        self._stop_session()
        self._session = None

    def _check_not_yielded(self) -> None:
        if self._session is None:
            raise RuntimeError("the script started its own jax.profiler, which comes first")
