"""The calls that take arguments. They check them, since nothing may raise into the job."""

import json
import operator
import os
import sys
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from dyn_prof import _before_torch, _ending, _native, _recorder
from dyn_prof._detect import is_compiling
from dyn_prof._faults import Contained
from dyn_prof._frameworks import Frameworks
from dyn_prof.backend import Backend

StrPath = str | os.PathLike[str]


class Pause(TypedDict):
    """Why and where a rank is held. Without a module, it is at the boundary before its step."""

    why: str
    module: str | None
    lease_left_ms: float


class MemoryUse(TypedDict):
    """A rank's memory as the recorder last saw it, with None for what it has not seen."""

    resident_bytes: int | None
    worker_bytes: int | None
    device_allocated_bytes: int | None
    device_reserved_bytes: int | None


class Status(TypedDict):
    """A rank's record, with the keys of ``dyn-prof status --json``."""

    rank: int
    host: str
    pid: int
    status: Literal["UNINITIALIZED", "IDLE", "READY", "RUNNING", "PAUSED"]
    step: int
    start_step: int | None
    stop_step: int | None
    step_ms: float | None
    in_step_ms: float
    overdue: bool
    age_ms: float
    memory: MemoryUse
    pause: Pause | None
    capture: str | None
    owes: list[str]
    dir: str | None
    world_size: int | None
    poll_interval_ms: int | None
    last_error: str | None


def init(
    path: StrPath | None = None, *, config: StrPath | None = None, backend: str | Backend = "auto"
) -> bool:
    """Joins the job whose control directory is `path`, making it if it is absent.

    Without `path`, the environment names it, in ``DYN_PROF_DIR`` for one. `config` names a request
    file elsewhere. `backend` is "auto", "torch", "torch_npu", "jax", "native" or your own.
    Returns whether it worked. If not, one error is logged and every other call does nothing.
    """
    joined = False
    with Contained("init failed, so nothing will be profiled"), _before_torch.joining():
        joined = _native.init(
            _optional_path(path) or "", _optional_path(config), Frameworks(backend)
        )
    if joined:
        _ending.follow()
        with Contained("compilations and devices are not recorded"):
            _recorder.begin()
    return joined


def log(*mappings: Mapping[str, object], **numbers: object) -> None:
    """Records numbers under this step: ``log(loss=loss)`` or ``log({"train/loss": loss})``.

    Pass a device's tensor as it is, without ``item()``: it is read once the device has got that
    far, so the job never waits. Inside a `torch.compile`d function this does nothing.
    """
    if not is_compiling():
        _native.log_numbers(mappings, numbers)


def start(config_path: StrPath | None = None) -> None:
    """Starts a capture in this process now, from that file or the job's own.

    The file's ``start_step`` is ignored, and the rest of the current step is the capture's first.
    """
    with Contained("start takes the path of a request file"):
        _native.start(_optional_path(config_path))


def set_state(state: Mapping[str, Any]) -> None:
    """Sets the step counter, as after a checkpoint: ``set_state({"cur_step": 1200})``."""
    with Contained('set_state takes {"cur_step": n}, with a whole n from 0'):
        _native.set_step(operator.index(state["cur_step"]))


def status() -> Status:
    """What this rank is doing."""
    record: Status = json.loads(_native.status_json())
    return record


def shutdown() -> None:
    """Does what exit does anyway: ends a capture, waits for its files, and leaves the job."""
    # From a `finally` block, the exception may well go on to end the process.
    _ending.shutdown(is_ending=sys.exc_info()[1] is not None)


def _optional_path(path: StrPath | None) -> str | None:
    return None if path is None else os.fsdecode(path)
