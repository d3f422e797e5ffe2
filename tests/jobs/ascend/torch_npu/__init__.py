"""Stands in for torch_npu, which needs a device. What would reach the device is noted in `calls`.

It has the real one's habits: one output path for the process, a warning for an unfinished
schedule, and errors that are printed. With `OLD_NPU` set, it is like release 7.0.
"""

import os
from types import SimpleNamespace

import torch  # noqa: F401

calls = []
IS_OLD = "OLD_NPU" in os.environ


class Mstx:
    def mark(self, message, stream=None, domain="default"):
        calls.append(f"mark {message}")

    def range_start(self, message, stream=None, domain="default"):
        calls.append(f"begin {message}, {stream}, {domain}")
        return len(calls)

    def range_end(self, range_id, domain="default"):
        calls.append(calls[range_id - 1].split(",")[0].replace("begin", "end") + f", {domain}")


class OldMstx(Mstx):
    def mark(self, message):
        super().mark(message)

    def range_start(self, message, stream=None):
        return super().range_start(message, stream)

    def range_end(self, range_id):
        super().range_end(range_id)


npu = SimpleNamespace(mstx=OldMstx() if IS_OLD else Mstx())

from torch_npu import profiler  # noqa: E402, F401
