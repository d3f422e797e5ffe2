"""What a capture needs of torch's C++ libraries, and that has no Python call."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from dyn_prof import _native
from dyn_prof._torch.version import release

# The releases with which the tests have passed. To call C++ functions of another would be a guess.
TESTED = {(2, minor) for minor in range(4, 17)}

_LIBRARY = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
_KINETO_LOG_LEVEL = "_ZN9libkineto6Logger14severityLevel_E"
_KINETO_SILENT = 6
_C10_ERRORS_ONLY = 2


@functools.cache
def functions() -> _native.Libtorch:
    """Raises a RuntimeError that says why, unless they can be called."""
    if release() not in TESTED or "dev" in torch.__version__ or "a0" in torch.__version__:
        raise RuntimeError("dyn_prof has not been tested with it")
    return _native.Libtorch(_LIBRARY, torch._C._GLIBCXX_USE_CXX11_ABI)


def allocations() -> _native.Allocations:
    """Only where `functions` can be called, and a profiler of all threads is running."""
    return _native.Allocations(_LIBRARY)


def symbol(name: str) -> Any:
    """What torch gets when it uses `name`, or None. A preloaded library comes first."""
    for library in (None, str(_LIBRARY)):
        with contextlib.suppress(OSError, AttributeError):
            return ctypes.CDLL(library, os.RTLD_NOLOAD)[name]
    return None


@contextlib.contextmanager
def silent_kineto() -> Iterator[None]:
    """Keeps Kineto from printing, which it does on the job's thread whatever standard error is."""
    if "KINETO_LOG_LEVEL" in os.environ and _native.stderr_is_usable():
        yield
        return
    with _raised_level(_KINETO_LOG_LEVEL, _KINETO_SILENT):
        yield


def no_warnings() -> contextlib.AbstractContextManager[None]:
    """Keeps torch's C++ from printing warnings, as it does of memory that it did not see made."""
    return _raised_level("FLAGS_caffe2_log_level", _C10_ERRORS_ONLY)


@contextlib.contextmanager
def _raised_level(name: str, least: int) -> Iterator[None]:
    address = ctypes.cast(symbol(name), ctypes.c_void_p).value
    level = ctypes.c_int.from_address(address) if address else ctypes.c_int()
    before = level.value
    level.value = raised = max(before, least)
    try:
        yield
    finally:
        if level.value == raised:
            level.value = before
