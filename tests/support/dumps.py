"""Reading what a dump wrote."""

from pathlib import Path

import pytest
from harness import strict_json
from torch.utils._python_dispatch import TorchDispatchMode

needs_modes_beside_dynamo = pytest.mark.skipif(
    not hasattr(TorchDispatchMode, "ignore_compile_internals"),
    reason="this torch cannot run compiled code under a mode",
)


def file_of(receipt, name="dump.json", index=0):
    paths = [Path(it) for it in receipt["files"] if Path(it).name == name]
    return strict_json(paths[index].read_bytes())


def entries_of(receipt, index=0):
    return file_of(receipt, index=index)["data"]


def root_of(receipt):
    """The directory that holds the steps."""
    return Path(receipt["files"][0]).parents[2]
