"""Watchpoints that the job sets on itself."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from dyn_prof import _native
from dyn_prof._faults import Contained


def watch(
    condition: str,
    *,
    match: str | Sequence[str] = (),
    every: int = 1,
    on_hit: Literal["log", "pause", "dump", "terminate"] = "log",
    **params: float,
) -> list[str]:
    """Sets a watchpoint in this process: ``watch("gradient_too_large", max_gt=10, match="head")``.

    `condition` may also be "recommended". Returns the ids of what was set, or logs why nothing was.
    """
    keys = {"condition": condition, "match": match, "every": every, "on_hit": on_hit}
    with Contained("nothing is watched"):
        return _native.add_watchpoints(json.dumps(keys | {"params": params}, default=float))
    return []


def unwatch(ids: str | Sequence[str] | None = None) -> None:
    """Removes these watchpoints from this process, or all. With the last goes every hook."""
    with Contained("unwatch takes the ids that watch returned"):
        _native.remove_watchpoints([ids] if isinstance(ids, str) else ids)


def hits() -> list[dict[str, Any]]:
    """This process's latest 1,000 hits, with the keys of ``dyn-prof watch hits --json``."""
    found: list[dict[str, Any]] = json.loads(_native.hits_json())
    return found
