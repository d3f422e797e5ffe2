"""A connection of our own to the job's `TCPStore`, for the relay between hosts."""

import os
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist

_TIMEOUT = timedelta(seconds=2)
# All hosts connect at once, and the server looks up the name of each. Exit waits longer than this.
_CONNECT_TIMEOUT = timedelta(seconds=8)
_PREFIX = "dyn_prof/v1"


def connect() -> "Store | None":
    """None if the job has no other hosts, or no store that they could reach."""
    # The launcher's word still holds once the group is destroyed, when asking that would fail.
    world_size = os.environ.get("WORLD_SIZE") or str(dist.get_world_size())
    if os.environ.get("LOCAL_WORLD_SIZE") == world_size:
        return None
    store: Any = dist.distributed_c10d._get_default_store()
    while isinstance(store, dist.PrefixStore):  # type: ignore[attr-defined]
        store = store.underlying_store
    return Store(store.host, store.port) if isinstance(store, dist.TCPStore) else None  # type: ignore[attr-defined]


class Store:
    def __init__(self, host: str, port: int) -> None:
        # Torch would retry a dead address, and print a backtrace on the job's stderr each time.
        socket.create_connection((host, port), _TIMEOUT.total_seconds()).close()
        client = dist.TCPStore(host, port, timeout=_CONNECT_TIMEOUT, wait_for_workers=False)  # type: ignore[attr-defined]
        client.set_timeout(_TIMEOUT)
        self._store: Any = dist.PrefixStore(_PREFIX, client)  # type: ignore[attr-defined]

    @property
    def _live(self) -> Any:
        # The store's host may exit as soon as the group is gone, and torch would say so at length.
        if not dist.is_initialized():
            raise ConnectionError("the process group was destroyed")
        return self._store

    def add(self, key: str, amount: int) -> int:
        return int(self._live.add(key, amount))

    def set(self, key: str, value: bytes) -> None:
        self._live.set(key, value)

    def get(self, keys: list[str]) -> list[bytes | None]:
        """Torch's own `get` would wait for a key that is not set."""
        if not keys or self._live.check(keys):
            return list(self._live.multi_get(keys)) if keys else []
        if len(keys) == 1:
            return [None]
        half = len(keys) // 2
        return self.get(keys[:half]) + self.get(keys[half:])

    def compare_set(self, key: str, expected: bytes, value: bytes) -> bytes:
        return bytes(self._live.compare_set(key, expected, value))

    def delete(self, key: str) -> None:
        self._live.delete_key(key)
