"""How long this process's collectives wait for a rank."""

from datetime import timedelta
from typing import Any

from torch.distributed import distributed_c10d

# NCCL's, which is the shortest of torch's defaults.
_ASSUMED = timedelta(minutes=10)


def shortest_timeout() -> float | None:
    """In seconds, among the process groups that have other ranks."""
    groups = [it for it in list(distributed_c10d._world.pg_map) if it.size() > 1]
    return min((_timeout_of(it).total_seconds() for it in groups), default=None)


def _timeout_of(group: Any) -> timedelta:
    try:
        timeouts: list[timedelta] = [
            group._get_backend(device).options._timeout for device in group._device_types
        ]
        return min(timeouts)
    except Exception:
        return _ASSUMED  # A backend need not have options.
