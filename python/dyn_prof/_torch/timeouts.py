"""How long this process's collectives wait for a rank, and how many it has run."""

from datetime import timedelta
from typing import Any

from torch.distributed import distributed_c10d

from dyn_prof._faults import Contained

# NCCL's, which is the shortest of torch's defaults.
_ASSUMED = timedelta(minutes=10)


def shortest_timeout() -> float | None:
    """In seconds, among the process groups that have other ranks."""
    return min((_timeout_of(it).total_seconds() for it in groups_with_peers()), default=None)


def collective_counts() -> tuple[int, int]:
    """In all of those groups, and in the ones that have every rank."""
    counts = [(count_of(it), it.size()) for it in groups_with_peers()]
    world_size = distributed_c10d.get_world_size()
    return sum(it for it, _ in counts), sum(it for it, size in counts if size == world_size)


def groups_with_peers() -> list[Any]:
    return [it for it in list(distributed_c10d._world.pg_map) if it.size() > 1]


def count_of(group: Any) -> int:
    try:
        # One backend may serve several kinds of device.
        backends = {it.name(): it for it in map(group._get_backend, group._device_types)}
        return sum(it._get_sequence_number_for_group() for it in backends.values())
    except (AttributeError, RuntimeError):
        return 0  # A backend need not count.


def _timeout_of(group: Any) -> timedelta:
    with Contained():
        timeouts: list[timedelta] = [
            group._get_backend(device).options._timeout for device in group._device_types
        ]
        return min(timeouts)
    return _ASSUMED  # A backend need not have options.
