"""One use of torch's profiler, of which a process has one to share with the script.

This drives the class that `torch.profiler.profile` wraps. The wrapper adds a schedule, which the
core already has, and an import of `torch._inductor`, which would hold the job for seconds.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
from torch.autograd import profiler

from dyn_prof._native import Capture, Libtorch, is_dying, stderr_is_usable
from dyn_prof._start_hook import StartHook
from dyn_prof._torch import safe_points, threads
from dyn_prof._torch.patching import wrapping
from dyn_prof._torch.profile import cupti, libtorch, user_profiler
from dyn_prof._torch.profile.allocations import ServerAllocations
from dyn_prof._torch.profile.devices import Device
from dyn_prof._torch.profile.module_ranges import ModuleRanges
from dyn_prof._torch.scopes import in_backward
from dyn_prof._torch.version import release

# Three times what an operator takes on average, with its allocations.
_OPERATOR_BYTES = 2048
# One with a list of tensors has a shape for each.
_SHAPED_OPERATOR_BYTES = 32 << 10
# Kineto's limit for a device's records. A graph's kernels come with no operators.
_DEVICE_BUFFER_BYTES = 128 << 20


def stops_from_any_thread() -> bool:
    """Whether this torch can stop collecting by itself, and leave the rest for later."""
    return hasattr(profiler.profile, "_stop_collection")


class _Recording(Protocol):
    """What a profiler has collected, once it has stopped."""

    def finalize(self) -> None: ...
    def save(self, path: Path) -> None: ...
    def free(self) -> None: ...


class _Profile(profiler.profile):
    """It is its own recording on the plain path, where each of these calls keeps the GIL."""

    def _parse_kineto_results(self, *args: object, **kwargs: object) -> list[Any]:
        """Older torch builds a Python object for each event as it stops. A trace needs none."""
        return []

    def finalize(self) -> None:
        # The device has been waited for, where that was safe.
        self.use_device = None
        self.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def save(self, path: Path) -> None:
        self.export_chrome_trace(str(path))  # type: ignore[no-untyped-call]

    def free(self) -> None:
        self.kineto_results = None


class Session:
    """Prepared, started, stopped, finalized, saved and closed: each at most once."""

    current: "Session | None" = None
    """The one that has torch's profiler."""
    _has_kineto_started = False

    def __init__(
        self,
        capture: Capture,
        device: Device | None,
        use_cpu: bool,
        options: dict[str, Any],
        functions: Libtorch | None,
    ) -> None:
        """Without `functions` it takes the plain path."""
        self._capture, self._device, self._functions = capture, device, functions
        is_recent = functions is not None and stops_from_any_thread()
        # A profiler of all threads records no allocations by itself.
        self.of_all_threads = is_recent and (not options["profile_memory"] or threads.is_server())
        self._allocations: ServerAllocations | None = None
        # `trace_only` skips building Python's view of the events.
        config: dict[str, Any] = {"profile_all_threads": self.of_all_threads, "trace_only": True}
        self._profile: Any = _Profile(
            use_kineto=True,
            use_cpu=use_cpu,
            use_device=device.kind if device else None,
            experimental_config=torch.profiler._ExperimentalConfig(**config) if is_recent else None,  # type: ignore[attr-defined]
            **{name: on for name, on in options.items() if name != "with_modules"},
        )
        # As an argument it warns, which a job may have made an error.
        self._profile.with_modules = options["with_modules"]
        self._modules = ModuleRanges(capture.warn)
        self._lock = threading.RLock()
        self._label: profiler.record_function | None = None
        self._recording: _Recording | None = None
        self._start_hook = StartHook(user_profiler.ENTRY_POINTS, self._yield)
        self._until_stopped, self._until_finalized = contextlib.ExitStack(), contextlib.ExitStack()
        self._until_closed = contextlib.ExitStack()
        self._thread = self._address = 0
        self._is_collecting = self._is_saved = self._is_stop_deferred = False
        self.has_started = False
        self.yielded = False
        """Whether the script took the profiler before recording was over."""

    def prepare(self) -> None:
        threads.leave_ended()
        if user_profiler.is_profiling():
            raise RuntimeError("the script is running its own torch.profiler, which comes first")
        if user_profiler.has_stale_range():
            raise RuntimeError(
                "the last profile ended in this same call of a compiled function or an operator, "
                "where torch cannot start another; leave a step between them"
            )
        is_quiet = Session._has_kineto_started or threading.get_native_id() == os.getpid()
        if not is_quiet and not stderr_is_usable():
            raise RuntimeError(
                "torch prints a line as its first profile starts on this thread, and standard "
                "error is full or closed"
            )
        self._until_closed.enter_context(libtorch.silent_kineto())
        if not Session._has_kineto_started and not self._device:
            _set_up_kineto_for_cuda()
        Session._has_kineto_started = True
        Session.current, self._thread, self._is_collecting = self, threading.get_native_id(), True
        self._until_finalized.callback(setattr, Session, "current", None)
        self._profile._prepare_trace()
        # The first use of Kineto sets its level anew.
        self._until_closed.enter_context(libtorch.silent_kineto())
        self._until_finalized.callback(self._remove_start_hook)
        self._start_hook.install()

    def start(self) -> None:
        if not self.of_all_threads:
            self._until_stopped.enter_context(user_profiler.ending_open_ranges())
        if self._functions:
            fixed = _DEVICE_BUFFER_BYTES if self._device else 0
            each = _SHAPED_OPERATOR_BYTES if self._profile.record_shapes else _OPERATOR_BYTES
            counter = self._functions.count_operators(self._capture, fixed, each)
            self._until_stopped.callback(counter.close)
        if self._profile.profile_memory:
            self._until_stopped.enter_context(libtorch.no_warnings())
        if self._device:
            self._until_closed.enter_context(self._device.following_graphs())
        if self._profile.record_shapes:
            self._until_closed.enter_context(wrapping(torch._C, "_swap_tensor_impl", self._swap))
        self._start_trace()
        self.has_started = True
        if self._profile.with_modules:
            self._until_stopped.callback(self._modules.remove)
            self._modules.install()
        if self._functions and not self.of_all_threads:
            self._address = self._functions.locate_profiler()
        if self._profile.profile_memory and self.of_all_threads:
            self._allocations = ServerAllocations(self._capture)
            self._until_stopped.callback(self._allocations.stop)

    def _remove_start_hook(self) -> None:
        self._start_hook.remove()
        if self._allocations is not None:
            self._allocations.yield_to_user_profiler()

    def _start_trace(self) -> None:
        with self._start_hook.exempting_this_thread():
            self._profile._start_trace()

    def label_step(self, step: int | None) -> None:
        """Ends the last step's label, and begins that of `step`."""
        label, self._label = self._label, None
        if label is not None:
            label.__exit__(None, None, None)
            if self._allocations is not None:
                self._allocations.end_step()
        if step is not None and self._is_collecting:
            self._modules.begin_step()
            self._label = profiler.record_function(f"ProfilerStep#{step}").__enter__()

    def stop(self) -> None:
        """Stops collecting. That is quick, except on the plain path, where it also finalizes."""
        if not self._is_collecting:
            return
        if not self.of_all_threads and threading.get_native_id() != self._thread:
            self._take_over()
        if not self.of_all_threads and in_backward():
            self._is_stop_deferred = True
            safe_points.defer(self._discard)
            raise RuntimeError("it cannot stop within a backward pass; end it between two")
        with self._lock:
            self._is_collecting = False
            try:
                with self._until_stopped:
                    self.label_step(None)
                    # Within a step, another thread may be capturing a graph.
                    if self._device and not self._capture._ends_within_step():
                        self._device.synchronize()
            finally:
                self._stop_profiler()

    def _take_over(self) -> None:
        """After SIGTERM, this thread may stand in for a main thread that does not come back."""
        if not (self._functions and self._address and self._thread == os.getpid() and is_dying()):
            raise RuntimeError("only the thread that started torch's profiler can stop it")
        self._functions.take_over(self._address)
        self._thread = threading.get_native_id()

    def _stop_profiler(self) -> None:
        if not self.has_started:
            # A profiler that is only prepared cannot be stopped.
            self._start_trace()
        if self._functions is None:
            self._recording = self._profile
            self.finalize()
        elif stops_from_any_thread() and not self._capture._is_too_large():
            self._profile._stop_collection()
            self._recording = self._functions.stopped_recording()
        else:
            recording = self._functions.take_recording()
            self._recording = None if self._capture._is_too_large() else recording
            profiler._run_on_profiler_stop()
            if self._device:
                cupti.stop_recording()
            if self._recording is None and not stops_from_any_thread():
                self._reset_kineto()

    def _reset_kineto(self) -> None:
        """It still records what was dropped, which would make the next profile raise."""
        with self._start_hook.exempting_this_thread():
            # Preparing raises for that very reason, and the start and the stop then end it.
            _record_nothing(None, expected=(RuntimeError,))

    def finalize(self) -> None:
        """After this, torch's profiler is free again."""
        with self._lock, self._until_finalized:
            if Session.current is self and self._recording is not None:
                with self._device.selected() if self._device else contextlib.nullcontext():
                    self._recording.finalize()

    def save(self) -> None:
        with self._lock:
            self.finalize()
            if self._recording is None or self._is_saved:
                return
            path = self._capture.trace_path()
            remedy = "set TMPDIR to a disk with room, if that is why"
            try:
                self._recording.save(path)
            except RuntimeError as error:
                raise OSError(f"{error}; {remedy}") from error
            if not path.exists():
                raise OSError(f"torch wrote no trace to {path.parent}; {remedy}")
            self._is_saved = True

    def close(self) -> None:
        if self._is_stop_deferred:
            return
        with self._lock, self._until_closed, self._until_stopped:
            try:
                if self.of_all_threads:
                    self.stop()
                elif self._is_collecting and not self.yielded:
                    # Its thread never came back to stop it.
                    profiler._run_on_profiler_stop()
                    safe_points.interrupt(self._thread, self._abandon)
                self.finalize()
            finally:
                recording, self._recording = self._recording, None
                if recording is not None:
                    recording.free()

    def _discard(self) -> None:
        self._is_stop_deferred = False
        self.stop()
        self.close()

    def _abandon(self) -> None:
        """Stops this thread's recording. It cannot be finalized, since Kineto has gone on."""
        if self._functions is None or in_backward():
            torch.autograd._enable_record_function(False)  # type: ignore[attr-defined]
        elif torch.autograd._profiler_enabled():  # type: ignore[attr-defined]
            self._functions.take_recording()

    def _yield(self) -> None:
        self.yielded = self._is_collecting
        try:
            self.stop()
        finally:
            threads.leave_ended()
            self.finalize()

    def _swap(self, original: Callable[..., None], *tensors: torch.Tensor) -> None:
        """Torch refuses to swap a tensor while a recording that holds its shape exists."""
        try:
            return original(*tensors)
        except RuntimeError as error:
            if "weakrefs" not in str(error):
                raise
        began = time.perf_counter()
        if self._is_collecting:
            self._capture._truncate(
                "the job swapped tensors, as model.to() can, which torch refuses while their "
                "shapes are recorded; leave out record_shapes and with_flops"
            )
        try:
            self.stop()
            with contextlib.closing(self):
                self.save()
        except (OSError, RuntimeError) as error:
            self._capture._fail(error)
        self._capture._add_stall(time.perf_counter() - began)
        return original(*tensors)


def _set_up_kineto_for_cuda() -> None:
    """In these releases, no profile gets kernels if the process's first one asked for none."""
    if (2, 13) <= release() <= (2, 15) and torch.cuda.is_initialized():
        _record_nothing("cuda")


def _record_nothing(device: str | None, expected: tuple[type[Exception], ...] = ()) -> None:
    empty: Any = _Profile(use_kineto=True, use_device=device)
    with contextlib.suppress(*expected):
        empty._prepare_trace()
    with libtorch.silent_kineto():
        empty._start_trace()
        empty.finalize()


def _stand_down_in_child() -> None:
    """A DataLoader worker would go on recording, into memory that nobody reads."""
    session = Session.current
    if session is not None:
        session._until_finalized.close()
        session._until_closed.close()
        torch.autograd._enable_record_function(False)  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_stand_down_in_child)
