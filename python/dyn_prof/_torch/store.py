"""Where the job's `TCPStore` is, for the relay between hosts."""

import os
from typing import Any

import torch.distributed as dist


def address() -> tuple[str, int] | None:
    """None if the job has no other hosts, or no store that they could reach."""
    # The launcher's word still holds once the group is destroyed, when asking that would fail.
    world_size = os.environ.get("WORLD_SIZE") or str(dist.get_world_size())
    if os.environ.get("LOCAL_WORLD_SIZE") == world_size:
        return None
    store: Any = dist.distributed_c10d._get_default_store()
    while isinstance(store, dist.PrefixStore):  # type: ignore[attr-defined]
        store = store.underlying_store
    return (store.host, store.port) if isinstance(store, dist.TCPStore) else None  # type: ignore[attr-defined]
