"""This rank's process groups, and what torch's Flight Recorder knows of them."""

import contextlib
from typing import Any

import torch
from torch.distributed import distributed_c10d

from dyn_prof._torch.timeouts import count_of, groups_with_peers


def process_groups(with_pending: bool) -> tuple[list[tuple[str, list[int], int]], list[bytes]]:
    """Each group's name, ranks and count of operations, and the recorder's dumps."""
    groups = groups_with_peers()
    ranks_of = distributed_c10d.get_process_group_ranks
    described = [(it.group_name, ranks_of(it), count_of(it)) for it in groups]
    return described, _dumps(groups) if with_pending else []


def _dumps(groups: list[Any]) -> list[bytes]:
    """Each backend has a ring of its own, and which calls exist depends on the version."""
    c10d: Any = torch._C._distributed_c10d
    backends = {
        group._get_backend(device).name().lower()
        for group in groups
        for device in group._device_types
    }
    calls = [lambda: c10d._dump_fr_trace_json(True, False)] if "gloo" in backends else []
    for backend in sorted(backends - {"gloo"}):
        calls.append(lambda it=backend: c10d._dump_fr_trace_json(True, False, it))  # type: ignore[misc]
        if backend == "nccl":
            calls.append(lambda: c10d._dump_nccl_trace_json(True, False))
    dumps = []
    for call in calls:
        with contextlib.suppress(AttributeError, TypeError, RuntimeError):
            dumps.append(call())
    return dumps
