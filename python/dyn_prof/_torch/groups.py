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
    calls: list[tuple[str, ...]] = []
    for backend in sorted(backends):
        calls.append(
            ("_dump_fr_trace_json",) if backend == "gloo" else ("_dump_fr_trace_json", backend)
        )
        calls += [("_dump_nccl_trace_json",)] * (backend == "nccl")
    dumps = []
    for name, *ring in calls:
        # With the collectives, and also the finished ones, which show what is usual.
        with contextlib.suppress(AttributeError, TypeError, RuntimeError):
            dumps.append(getattr(c10d, name)(True, False, *ring))
    return dumps
