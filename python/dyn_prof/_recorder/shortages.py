"""Has allocations that fail noted, in the libraries and on the device that are in use.

cuDNN tries workspaces that do not fit and catches the error itself. So a failure on CUDA counts
only once it has become an exception in Python.
"""

import contextlib
import functools
import sys
import traceback

from dyn_prof import _native
from dyn_prof._faults import Contained
from dyn_prof._frames import Frame, described
from dyn_prof._recorder import devices

# The latest failure on CUDA, if it has yet to count.
_unconfirmed: list[tuple[int, int, int, int, list[Frame]]] = []


def follow() -> None:
    """Call it between steps."""
    _unconfirmed.clear()
    _native.follow_failures()
    if devices.in_use()[0] == "cuda":
        _follow_cuda()


def confirm() -> None:
    """An exception says that the device has run out of memory."""
    if _unconfirmed:
        with Contained():
            _native.add_device_shortage(*_unconfirmed.pop())


@functools.cache
def _follow_cuda() -> None:
    """Torch has no call that takes an observer away again."""
    torch = sys.modules["torch"]
    error_type = torch.cuda.OutOfMemoryError
    initialise = error_type.__init__

    def observe(index: int, asked: int, _total: int, free: int) -> None:
        # It runs within the allocator, whose own error must be the one that the job gets.
        with contextlib.suppress(Exception):
            reserved, allocated, _ = devices.figures(torch.cuda, index)
            caller = sys._getframe().f_back
            frames = described(traceback.walk_stack(caller)) if caller else []
            _unconfirmed[:] = [(asked, allocated, reserved, free, frames)]

    def __init__(self: BaseException, *args: object) -> None:
        initialise(self, *args)
        confirm()

    try:
        torch._C._cuda_attach_out_of_memory_observer(observe)
    except RuntimeError as error:
        if _native.is_from_signal_handler(error):
            raise
        _native.add_unseen("allocations that fail on the GPU: only torch's own allocator tells")
    else:
        error_type.__init__ = __init__
